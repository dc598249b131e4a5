"""The distance of each patch from the nearest good patch anywhere, as in PatchCore."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import NonNegativeInt

from qcsvm.anomaly.coreset import RoundedPoints, farthest_points
from qcsvm.anomaly.examples import PatchExamples
from qcsvm.anomaly.scorer import Scorer, ScorerResult
from qcsvm.core.arrays import Array, Indices, fixed_sample, slices, to_float16, to_float32
from qcsvm.core.onnx_runtime import product
from qcsvm.core.records import Count, StoredMatrix
from qcsvm.vision.backbones.backbone import l2_normalize
from qcsvm.vision.patch_grid import PatchGrid, by_layer

_GUESSING_WIDTH, _TOKENS_FOR_THE_AXES = 64, 1000
_TOKENS_A_GUESS, _TOKENS_A_CHECK = 128, 16
# So many of a map's highest patches are exact. Boxes and the kind of a defect go by those.
_EXACT_PATCHES = 32

CANDIDATES_A_TOKEN = 15
_MOST_PHOTOS = 1000
_PROJECTED_WIDTH = 64


class MemoryBank(Scorer):
    """A token's novelty is 1 less its highest cosine with these good tokens, in one layer."""

    kind = "memory_bank"
    layer: NonNegativeInt  # among the grid's layers
    tokens: StoredMatrix
    top: Count  # the score is the mean of so many patches

    def result(self, grid: PatchGrid) -> ScorerResult:
        novelty = self.novelty(grid.layers[self.layer], max(self.top, _EXACT_PATCHES))
        return ScorerResult.of_highest(novelty, self.top)

    @cached_property
    def matrix(self) -> Array:
        return to_float32(self.tokens)

    def novelty(self, tokens: Array, count: int, left_out: Indices | slice = slice(0)) -> Array:
        """Exact for so many of the most novel tokens; each other one gets a bound below those.

        The distance to any one token of the bank is such a bound, and a guess at the nearest makes
        it tight. Only tokens whose bound could reach the highest are compared with the whole bank.
        """
        values = 1 - np.einsum("ij,ij->i", tokens, self.matrix[self._guesses(tokens, left_out)])
        order, done = np.argsort(-values, kind="stable"), 0
        while done < len(order) and np.sum(values[order[:done]] > values[order[done]]) < count:
            checked = order[done : done + _TOKENS_A_CHECK * (count // _TOKENS_A_CHECK + 1)]
            cosines = product(self.matrix, tokens[checked].T).T.copy()
            cosines[:, left_out] = -1
            values[checked], done = 1 - cosines.max(axis=1), done + len(checked)
        return values

    def _guesses(self, tokens: Array, left_out: Indices | slice) -> Array:
        """The nearest along the bank's principal axes."""
        axes, bank = self._projection
        levels, parts = bank.levels_of(product(tokens, axes)), slices(len(tokens), _TOKENS_A_GUESS)
        return np.concatenate([bank.nearness(levels[x], left_out).argmax(axis=1) for x in parts])

    @cached_property
    def _projection(self) -> tuple[Array, RoundedPoints]:
        sample = self.matrix[:: max(len(self.matrix) // _TOKENS_FOR_THE_AXES, 1)]
        centred = sample - sample.mean(axis=0)
        # One step of the power method finds the axes well enough for a guess.
        start = centred[fixed_sample(len(centred), min(_GUESSING_WIDTH, centred.shape[1]))]
        axes = np.linalg.qr(centred.T @ (centred @ start.T))[0]
        return axes, RoundedPoints.of(product(self.matrix, axes))


@dataclass(frozen=True)
class Candidates:
    """A sample of the good photos' tokens."""

    examples: PatchExamples
    tokens: Array  # float16, with all their layers
    owners: Indices  # the training photo that each comes from
    channels: int

    @classmethod
    def draw(cls, examples: PatchExamples, bank_size: int) -> "Candidates":
        random, rows = (
            np.random.default_rng(examples.seed),
            examples.sample(examples.good, _MOST_PHOTOS),
        )
        each = math.ceil(CANDIDATES_A_TOKEN * bank_size / len(rows))
        grids = map(examples.grids.one, rows)
        drawn = [grid.tokens[random.permutation(len(grid.tokens))[:each]] for grid in grids]
        owners = np.repeat(rows, [len(some) for some in drawn])
        channels = examples.grids.one(rows[0]).summary.shape[-1]
        return cls(examples, np.concatenate(drawn), owners, channels)

    def layer(self, number: int, chosen: Indices | slice) -> Array:
        return by_layer(self.tokens[chosen], self.channels, number)

    def times(self, layer: int, matrix: Array) -> Array:
        """In float32, without a copy of all tokens in that type."""
        parts, matrix = slices(len(self.tokens), 512), np.ascontiguousarray(matrix)
        return np.concatenate([product(self.layer(layer, part), matrix) for part in parts])

    def banks(self, size: int) -> list["TrainingBank"]:
        """One for each layer. The choice is made in fewer dimensions, where it is far cheaper."""
        shape = self.channels, min(self.channels, _PROJECTED_WIDTH)
        axes = np.linalg.qr(np.random.default_rng(self.examples.seed).normal(size=shape))[0].astype(
            np.float32
        )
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
        own = to_float16(by_layer(self.tokens, self.channels, self.layer))
        return MemoryBank(layer=self.layer, tokens=own, top=1)

    def without(self, rows: Indices) -> "TrainingBank":
        kept = ~np.isin(self.owners, rows)
        if kept.all():
            return self
        tokens, owners = self.tokens[kept], self.owners[kept]
        return TrainingBank(self.examples, self.layer, self.channels, tokens, owners)

    def novelty(self, row: int, layers: list[Array], count: int) -> Array:
        """Of some tokens of a training photo, as if it were new; exact for the highest `count`."""
        left_out = np.flatnonzero(self.examples.is_own(row, self.owners))
        return self.stored.novelty(layers[self.layer], count, left_out)
