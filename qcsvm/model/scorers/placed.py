"""The distance of each place from the same place of the most similar good parts."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from qcsvm.core.arrays import Array, Indices
from qcsvm.core.records import Count, Positive, Stored, StoredMatrix
from qcsvm.features.backbones.backbone import of_length_one
from qcsvm.features.patch_grid import PatchGrid
from qcsvm.model.scorers.base import Scorer, ScorerResult

# Smaller weights would be denormal numbers, with which products are many times slower.
LEAST_EXPONENT = -30.0


class Places(Stored):
    """Points of the picture. Each pools the patches round it, so a small shift does no harm."""

    kind = "places"
    # Both are in shares of the picture's height and width, so a grid may have any shape.
    centres: StoredMatrix
    sigma: tuple[Positive, Positive]

    def exponents(self, shape: tuple[int, int]) -> Array:
        """(places, cells): the logarithm of each cell's Gaussian weight."""
        return self._exponents(shape)

    @cached_property
    def _exponents(self) -> Callable[[tuple[int, int]], Array]:
        centres, sigma = self.centres, self.sigma

        @lru_cache(maxsize=2)
        def computed(shape: tuple[int, int]) -> Array:
            cells = (np.indices(shape).reshape(2, -1).T + 0.5) / shape
            offsets = (centres[:, None] - cells) / sigma
            return (-0.5 * np.square(offsets).sum(axis=2)).astype(np.float32)

        return computed

    def pooled(self, grid: PatchGrid) -> Array:
        """A vector of length 1 for each place, from the grid's earliest layer."""
        exponents = self.exponents(grid.shape)[:, grid.cells]
        exponents -= exponents.max(axis=1, keepdims=True)
        return of_length_one(np.exp(exponents.clip(LEAST_EXPONENT)) @ grid.layers[0])


class PlacedScorer(Scorer):
    """It finds a piece that is missing, misplaced, or right only for another variant."""

    kind = "placed"
    places: Places
    # A row for each good photo: its pooled places in turn, and its mean token.
    photos: StoredMatrix
    means: StoredMatrix
    neighbours: Count  # how many of them a photo is compared with

    def result(self, grid: PatchGrid, left_out: Indices | slice = slice(0)) -> ScorerResult:
        pooled = self.places.pooled(grid)
        distances = np.square(self.means - grid.layers[0].mean(axis=0)).sum(axis=1)
        distances[left_out] = np.inf
        nearest = np.argsort(distances, kind="stable")[: self.neighbours]
        similar = self.photos[nearest[np.isfinite(distances[nearest])]].astype(np.float32)
        cosines = np.einsum("npc,pc->np", similar.reshape(-1, *pooled.shape), pooled)
        of_places = 1 - cosines.max(axis=0)
        own_places = self.places.exponents(grid.shape).argmax(axis=0)[grid.cells]
        return ScorerResult(float(of_places.max()), of_places[own_places])
