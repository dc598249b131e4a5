"""The distance of each place from the same place of the most similar good parts."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from qcsvm.anomaly.good_patches import GoodPatches
from qcsvm.anomaly.scorer import FittedScorer, Scorer, ScorerResult
from qcsvm.core.arrays import Array, Indices, to_float16, to_float32
from qcsvm.core.onnx_runtime import product
from qcsvm.core.records import Count, Positive, Stored, StoredMatrix
from qcsvm.vision.backbones.backbone import l2_normalize
from qcsvm.vision.patch_grid import PatchGrid

# Smaller weights would be denormal numbers, with which products are many times slower.
LEAST_EXPONENT = -30.0

_MOST_PHOTOS, _MOST_PLACES = 100, 160
# In cells; and the Gaussian's width, as a share of that.
_LEAST_SPACING, _SIGMA_SHARE = 2, 0.425
# A fifth of the photos are compared, so up to five equally common variants are kept apart.
_VARIANTS, _LEAST_NEIGHBOURS = 5, 3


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
        return l2_normalize(product(weights, grid.layers[0]))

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
        similar = to_float32(self.photos[nearest[np.isfinite(distances[nearest])]])
        cosines = np.einsum("npc,pc->np", similar.reshape(-1, *pooled.shape), pooled)
        of_places = 1 - cosines.max(axis=0)
        return ScorerResult(float(of_places.max()), of_places[self.places.nearest(grid)])


def placed(good: GoodPatches, top: int) -> list[FittedScorer]:
    examples = good.examples
    rows = examples.sample(good.trusted, _MOST_PHOTOS)
    places, pooled, means = _places_over(examples.grids.one(rows[0])), [], []
    for grid in map(examples.grids.one, rows):
        pooled.append(to_float16(places.pooled(grid)).ravel())
        means.append(grid.layers[0].mean(axis=0))
    scorer = PlacedScorer(
        places=places,
        photos=np.array(pooled),
        means=np.array(means),
        neighbours=max(len(rows) // _VARIANTS, _LEAST_NEIGHBOURS),
    )

    def score_as_new(row: int, grid: PatchGrid) -> float:
        return scorer.result(grid, np.flatnonzero(examples.is_own(row, rows))).score

    return [FittedScorer(scorer, score_as_new)]


def _places_over(grid: PatchGrid) -> Places:
    """An even lattice, without the points whose share of the grid has no token."""
    spacing = max(_LEAST_SPACING, math.sqrt(len(grid.cells) / _MOST_PLACES))
    counts = np.rint(np.divide(grid.shape, spacing)).clip(1).astype(int)
    cells = (np.column_stack(np.divmod(grid.cells, grid.shape[1])) + 0.5) / grid.shape
    centres = (np.unique(np.floor(cells * counts), axis=0) + 0.5) / counts
    return Places(centres=centres, sigma=tuple((_SIGMA_SHARE / counts).tolist()))
