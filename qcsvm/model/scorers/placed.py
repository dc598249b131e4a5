"""The distance of each place from the same place of the most similar good parts."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from qcsvm.core.arrays import Array, Indices
from qcsvm.core.float16 import widened
from qcsvm.core.onnx_runtime import product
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
        return _exponents(self.centres, self.sigma, shape, np.arange(shape[0] * shape[1]))

    def pooled(self, grid: PatchGrid) -> Array:
        """A vector of length 1 for each place, from the grid's earliest layer."""
        weights, _ = self._layout(grid.shape, tuple(grid.cells.tolist()))
        return of_length_one(product(weights, grid.layers[0]))

    def nearest(self, grid: PatchGrid) -> Indices:
        """The place of each token."""
        return self._layout(grid.shape, tuple(grid.cells.tolist()))[1]

    @cached_property
    def _layout(self) -> Callable[[tuple[int, int], tuple[int, ...]], tuple[Array, Indices]]:
        """The cells' weights, and their nearest places. Most photos have the same cells."""
        centres, sigma = self.centres, self.sigma

        @lru_cache(maxsize=2)
        def computed(shape: tuple[int, int], cells: tuple[int, ...]) -> tuple[Array, Indices]:
            exponents = _exponents(centres, sigma, shape, np.array(cells))
            relative = exponents - exponents.max(axis=1, keepdims=True)
            return np.exp(relative.clip(LEAST_EXPONENT)), exponents.argmax(axis=0)

        return computed


def _exponents(
    centres: Array, sigma: tuple[float, float], shape: tuple[int, int], cells: Indices
) -> Array:
    down, across = (
        (centres[:, axis, None] - (own + 0.5) / shape[axis]) / sigma[axis]
        for axis, own in enumerate(np.divmod(cells, shape[1]))
    )
    return (-0.5 * (down**2 + across**2)).astype(np.float32)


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
        similar = widened(self.photos[nearest[np.isfinite(distances[nearest])]])
        cosines = np.einsum("npc,pc->np", similar.reshape(-1, *pooled.shape), pooled)
        of_places = 1 - cosines.max(axis=0)
        return ScorerResult(float(of_places.max()), of_places[self.places.nearest(grid)])
