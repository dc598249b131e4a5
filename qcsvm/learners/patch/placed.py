"""Fitting the placed scorer."""

import math

import numpy as np

from qcsvm.core.float16 import narrowed
from qcsvm.features.patch_grid import PatchGrid
from qcsvm.learners.patch.good import FittedScorer, GoodPatches
from qcsvm.model.scorers.placed import PlacedScorer, Places

_MOST_PHOTOS, _MOST_PLACES = 100, 160
# In cells; and the Gaussian's width, as a share of that.
_LEAST_SPACING, _SIGMA_SHARE = 2, 0.425
# A fifth of the photos are compared, so up to five equally common variants are kept apart.
_VARIANTS, _LEAST_NEIGHBOURS = 5, 3


def placed(good: GoodPatches, top: int) -> list[FittedScorer]:
    examples = good.examples
    rows = examples.sample(good.trusted, _MOST_PHOTOS)
    places, pooled, means = _places_over(examples.grids.one(rows[0])), [], []
    for grid in map(examples.grids.one, rows):
        pooled.append(narrowed(places.pooled(grid)).ravel())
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
