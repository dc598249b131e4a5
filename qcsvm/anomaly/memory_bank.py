"""The memory bank scorer, which measures each patch's distance from the nearest good patch."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import NonNegativeInt

from qcsvm.anomaly.coreset import RoundedPoints, farthest_points
from qcsvm.anomaly.defaults import SCORING
from qcsvm.anomaly.examples import PatchExamples
from qcsvm.anomaly.scorer import Scorer, ScorerResult
from qcsvm.core.arrays import Array, Indices, fixed_sample, slices, to_float16, to_float32
from qcsvm.core.onnx_runtime import product
from qcsvm.core.records import Count, StoredMatrix
from qcsvm.vision.backbones.backbone import l2_normalize
from qcsvm.vision.patch_grid import PatchGrid, by_layer

# The maps of stored models depend on these four constants, so they must never change.
# The nearest token is guessed along this many principal axes of the bank.
_GUESSING_WIDTH = 64
# Those axes are estimated from about this many of the bank's tokens.
_TOKENS_FOR_THE_AXES = 1000
# Tokens are compared with the whole bank in multiples of this number.
_TOKENS_PER_CHECK = 16
# This many of a map's highest patches are exact, since boxes and kinds of defect rest on them.
_EXACT_PATCHES = 32

_TOKENS_PER_GUESS = 128
_TOKENS_PER_PRODUCT = 512


class MemoryBank(Scorer):
    """A scorer that compares each patch with a store of good tokens, as PatchCore does.

    A token's novelty is 1 minus its highest cosine with any stored token, in one layer of the
    network.
    """

    kind = "memory_bank"
    layer: NonNegativeInt  # the position of the bank's layer in `PatchGrid.layers`
    tokens: StoredMatrix
    top: Count  # a photo's score is the mean of this many of its highest patches

    def result(self, grid: PatchGrid) -> ScorerResult:
        novelty = self.novelty(grid.layers[self.layer], max(self.top, _EXACT_PATCHES))
        return ScorerResult.of_highest(novelty, self.top)

    @cached_property
    def matrix(self) -> Array:
        return to_float32(self.tokens)

    def novelty(self, tokens: Array, count: int, left_out: Indices | slice = slice(0)) -> Array:
        """Return each token's cosine distance from the nearest token in the bank.

        The `count` highest values are exact, and each other one is an upper bound below those. The
        distance to a guess at the nearest is such a bound, so only tokens whose bound could reach
        the highest are compared with the whole bank. The bank's rows in `left_out` are ignored.
        """
        values = 1 - np.einsum("ij,ij->i", tokens, self.matrix[self._guesses(tokens, left_out)])
        order, done = np.argsort(-values, kind="stable"), 0
        while done < len(order) and np.sum(values[order[:done]] > values[order[done]]) < count:
            checked = order[done : done + _TOKENS_PER_CHECK * (count // _TOKENS_PER_CHECK + 1)]
            cosines = product(self.matrix, tokens[checked].T).T.copy()
            cosines[:, left_out] = -1
            values[checked], done = 1 - cosines.max(axis=1), done + len(checked)
        return values

    def _guesses(self, tokens: Array, left_out: Indices | slice) -> Array:
        """Guess each token's nearest row of the bank, by a search in a few principal axes."""
        axes, bank = self._projection
        levels = bank.levels_of(product(tokens, axes))
        batches = (levels[batch] for batch in slices(len(tokens), _TOKENS_PER_GUESS))
        return np.concatenate([bank.nearness(batch, left_out).argmax(axis=1) for batch in batches])

    @cached_property
    def _projection(self) -> tuple[Array, RoundedPoints]:
        """Return approximate principal axes of the bank, and its tokens projected onto them."""
        sample = self.matrix[:: max(len(self.matrix) // _TOKENS_FOR_THE_AXES, 1)]
        centred = sample - sample.mean(axis=0)
        # One step of the power method finds the axes well enough for a guess.
        # This runs when a stored model predicts, so the draw is fixed and takes no seed.
        start = centred[fixed_sample(len(centred), min(_GUESSING_WIDTH, centred.shape[1]))]
        axes = np.linalg.qr(centred.T @ (centred @ start.T))[0]
        return axes, RoundedPoints.of(product(self.matrix, axes))


@dataclass(frozen=True)
class BankCandidates:
    """A random sample of the good photos' tokens, from which the memory banks are chosen."""

    examples: PatchExamples
    tokens: Array  # float16, with all their layers
    owners: Indices  # the training photo that each comes from
    channels: int  # the width of one layer

    @classmethod
    def draw(cls, examples: PatchExamples, bank_size: int) -> "BankCandidates":
        """Draw equally many tokens from each good photo, enough for banks of `bank_size`."""
        random = np.random.default_rng(examples.seed)
        rows = examples.sample(examples.good, SCORING.bank_photos)
        per_photo = math.ceil(SCORING.candidates_per_bank_token * bank_size / len(rows))
        grids = map(examples.grids.one, rows)
        drawn = [grid.tokens[random.permutation(len(grid.tokens))[:per_photo]] for grid in grids]
        owners = np.repeat(rows, [len(some) for some in drawn])
        channels = examples.grids.one(rows[0]).summary.shape[-1]
        return cls(examples, np.concatenate(drawn), owners, channels)

    def layer(self, number: int, chosen: Indices | slice) -> Array:
        """Return one layer of the chosen tokens, as (count, channels) rows of length 1."""
        return by_layer(self.tokens[chosen], self.channels, number)

    def times(self, layer: int, matrix: Array) -> Array:
        """Multiply one layer of all the tokens by a matrix, in batches that save memory."""
        matrix = np.ascontiguousarray(matrix)
        parts = slices(len(self.tokens), _TOKENS_PER_PRODUCT)
        return np.concatenate([product(self.layer(layer, part), matrix) for part in parts])

    def banks(self, size: int) -> list["TrainingBank"]:
        """Choose a bank of up to `size` well-spread tokens for each layer of the network."""
        shape = self.channels, min(self.channels, SCORING.bank_choice_dimensions)
        directions = np.random.default_rng(self.examples.seed).normal(size=shape)
        axes = np.linalg.qr(directions)[0].astype(np.float32)
        banks = []
        for layer in range(self.tokens.shape[1] // self.channels):
            points = self.times(layer, axes)
            chosen = farthest_points(RoundedPoints.of(l2_normalize(points)), size)
            tokens, owners = self.tokens[chosen], self.owners[chosen]
            banks.append(TrainingBank(self.examples, layer, self.channels, tokens, owners))
        return banks


@dataclass(frozen=True)
class TrainingBank:
    """A layer's memory bank that still knows which training photo each token comes from."""

    examples: PatchExamples
    layer: int
    channels: int
    tokens: Array  # float16, with all their layers
    owners: Indices

    @cached_property
    def stored(self) -> MemoryBank:
        """Return the bank as a model stores it: only its own layer, without the owners."""
        own = to_float16(by_layer(self.tokens, self.channels, self.layer))
        return MemoryBank(layer=self.layer, tokens=own, top=1)

    def without(self, rows: Indices) -> "TrainingBank":
        """Return the bank without the tokens that come from these training photos."""
        kept = ~np.isin(self.owners, rows)
        if kept.all():
            return self
        tokens, owners = self.tokens[kept], self.owners[kept]
        return TrainingBank(self.examples, self.layer, self.channels, tokens, owners)

    def novelty(self, row: int, layers: list[Array], count: int) -> Array:
        """Return the novelty of a training photo's tokens, with its own part left out of the bank.

        `layers` holds the tokens of each layer. Only the `count` highest values are exact.
        """
        left_out = np.flatnonzero(self.examples.left_out_for(row, self.owners))
        return self.stored.novelty(layers[self.layer], count, left_out)
