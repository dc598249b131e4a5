"""The placed scorer, which compares each place of a photo with that place of similar good ones."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from qcsvm.anomaly.defaults import SCORING
from qcsvm.anomaly.good_patches import GoodPatches
from qcsvm.anomaly.scorer import FittedScorer, Scorer, ScorerResult
from qcsvm.core.arrays import Array, Indices, to_float16, to_float32
from qcsvm.core.onnx_runtime import product
from qcsvm.core.records import Count, Positive, Stored, StoredMatrix
from qcsvm.vision.backbones.backbone import l2_normalize
from qcsvm.vision.patch_grid import PatchGrid

# The logarithm of a weight is raised to this floor. Smaller weights would be denormal numbers, with
# which products are many times slower. Stored models depend on it, so it must never change.
LEAST_EXPONENT = -30.0


class Places(Stored):
    """A lattice of points on the picture, each of which averages the tokens around it.

    The average has Gaussian weights, so a small shift of the part changes it little.
    """

    kind = "places"
    # Both are in shares of the picture's height and width, so a grid may have any shape.
    centres: StoredMatrix
    sigma: tuple[Positive, Positive]

    def exponents(self, shape: tuple[int, int]) -> Array:
        """Return the logarithm of each cell's Gaussian weight at each place, as (places, cells)."""
        return _exponents(self.centres, self.sigma, shape, np.arange(shape[0] * shape[1]))

    def pooled(self, grid: PatchGrid) -> Array:
        """Average the earliest layer's tokens around each place, as (places, channels).

        Each row is scaled to length 1.
        """
        weights, _ = self._layout(grid.shape, tuple(grid.cells.tolist()))
        return l2_normalize(product(weights, grid.layers[0]))

    def nearest(self, grid: PatchGrid) -> Indices:
        """Return the number of the nearest place for each token of the grid."""
        return self._layout(grid.shape, tuple(grid.cells.tolist()))[1]

    @cached_property
    def _layout(self) -> Callable[[tuple[int, int], tuple[int, ...]], tuple[Array, Indices]]:
        """Return a function from a grid's shape and cells to their weights and nearest places.

        It caches its results, because most photos have the same cells.
        """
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
        (centres[:, axis, None] - (position + 0.5) / shape[axis]) / sigma[axis]
        for axis, position in enumerate(np.divmod(cells, shape[1]))
    )
    return (-0.5 * (down**2 + across**2)).astype(np.float32)


class PlacedScorer(Scorer):
    """A scorer that finds a piece that is missing, misplaced, or belongs to another variant.

    It picks the stored good photos that are most like the photo as a whole. Each place gets its
    cosine distance from the best match at the same place among them, and the worst place gives the
    score.
    """

    kind = "placed"
    places: Places
    # Both have a row for each good photo: its places' vectors side by side, and its mean token.
    photos: StoredMatrix
    means: StoredMatrix
    neighbours: Count  # how many of them a photo is compared with

    def result(self, grid: PatchGrid, left_out: Indices | slice = slice(0)) -> ScorerResult:
        """Score one photo and its patches, ignoring the stored photos in `left_out`."""
        pooled = self.places.pooled(grid)
        distances = np.square(self.means - grid.layers[0].mean(axis=0)).sum(axis=1)
        distances[left_out] = np.inf
        nearest = np.argsort(distances, kind="stable")[: self.neighbours]
        similar = to_float32(self.photos[nearest[np.isfinite(distances[nearest])]])
        cosines = np.einsum("npc,pc->np", similar.reshape(-1, *pooled.shape), pooled)
        of_places = 1 - cosines.max(axis=0)
        return ScorerResult(float(of_places.max()), of_places[self.places.nearest(grid)])


def fit_placed(good: GoodPatches, top: int) -> list[FittedScorer]:
    """Fit the placed scorer on the good photos. It has no use for `top`."""
    examples = good.examples
    rows = examples.sample(good.trusted, SCORING.placed_photos)
    places = _places_over(examples.grids.one(rows[0]))
    pooled, means = [], []
    for grid in map(examples.grids.one, rows):
        pooled.append(to_float16(places.pooled(grid)).ravel())
        means.append(grid.layers[0].mean(axis=0))
    scorer = PlacedScorer(
        places=places,
        photos=np.array(pooled),
        means=np.array(means),
        neighbours=max(len(rows) // SCORING.variants, SCORING.least_neighbours),
    )

    def score_as_new(row: int, grid: PatchGrid) -> float:
        return scorer.result(grid, np.flatnonzero(examples.left_out_for(row, rows))).score

    return [FittedScorer(scorer, score_as_new)]


def _places_over(grid: PatchGrid) -> Places:
    """Lay an even lattice of places over a grid, and keep those whose area holds a token."""
    spacing = max(SCORING.least_place_spacing, math.sqrt(len(grid.cells) / SCORING.most_places))
    counts = np.rint(np.divide(grid.shape, spacing)).clip(1).astype(int)
    cells = (np.column_stack(np.divmod(grid.cells, grid.shape[1])) + 0.5) / grid.shape
    centres = (np.unique(np.floor(cells * counts), axis=0) + 0.5) / counts
    return Places(centres=centres, sigma=tuple((SCORING.place_sigma_share / counts).tolist()))
