"""Choosing the memory banks: the good tokens that new ones are compared with."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Array, Indices, slices
from qcsvm.core.float16 import narrowed
from qcsvm.core.onnx_runtime import product
from qcsvm.core.rounded_points import RoundedPoints
from qcsvm.features.backbones.backbone import of_length_one
from qcsvm.features.patch_grid import by_layer
from qcsvm.learners.patch.coreset import farthest_points
from qcsvm.learners.patch.examples import PatchExamples
from qcsvm.model.scorers.memory_bank import MemoryBank

CANDIDATES_A_TOKEN = 15
_MOST_PHOTOS = 1000
_PROJECTED_WIDTH = 64


@dataclass(frozen=True)
class Candidates:
    """A sample of the good photos' tokens."""

    examples: PatchExamples
    tokens: Array  # float16, with all their layers
    owners: Indices  # the training photo that each comes from
    channels: int

    @classmethod
    def draw(cls, examples: PatchExamples, bank_size: int) -> "Candidates":
        random, rows = np.random.default_rng(0), examples.sample(examples.good, _MOST_PHOTOS)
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
        axes = np.linalg.qr(np.random.default_rng(0).normal(size=shape))[0].astype(np.float32)
        banks = []
        for layer in range(self.tokens.shape[1] // self.channels):
            points = self.times(layer, axes)
            chosen = farthest_points(RoundedPoints.of(of_length_one(points)), size)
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
        own = narrowed(by_layer(self.tokens, self.channels, self.layer))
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
