"""Fitting the composition scorer."""

import numpy as np

from qcsvm.core.arrays import Array, Matrix, fixed_sample
from qcsvm.core.onnx_runtime import product
from qcsvm.features.backbones.backbone import of_length_one
from qcsvm.features.patch_grid import PatchGrid
from qcsvm.learners.patch.good import FittedScorer, GoodPatches
from qcsvm.model.scorers.composition import CompositionScorer, PatchKinds

_KINDS, _ROUNDS, _MOST_PHOTOS = 128, 5, 200
# Added to each variance, as a share of their sum over the number of photos.
_RIDGE = 0.1


def composition(good: GoodPatches, top: int) -> list[FittedScorer]:
    examples = good.examples
    rows = examples.sample(good.trusted, _MOST_PHOTOS)
    patches = len(examples.grids.one(rows[0]).tokens)
    kinds = PatchKinds(centres=_spherical_k_means(good.common), patches=patches)
    known = {row: kinds.amounts(examples.grids.one(row)) for row in rows.tolist()}
    amounts = np.array(list(known.values()), float)

    def score_as_new(row: int, grid: PatchGrid) -> float:
        others = amounts[~examples.is_own(row, rows)]
        departures = (known[row] if row in known else kinds.amounts(grid)) - others.mean(axis=0)
        return float(departures @ np.linalg.solve(_covariance(others), departures)) ** 0.5

    whitening = np.linalg.inv(np.linalg.cholesky(_covariance(amounts))).T
    scorer = CompositionScorer(patch_kinds=kinds, centre=amounts.mean(axis=0), whitening=whitening)
    return [FittedScorer(scorer, score_as_new)]


def _covariance(amounts: Matrix) -> Matrix:
    departures = amounts - amounts.mean(axis=0)
    covariance = departures.T @ departures / len(amounts)
    ridge = max(_RIDGE * np.trace(covariance) / len(amounts), 1e-6)
    return covariance + ridge * np.eye(len(covariance))


def _spherical_k_means(tokens: Array) -> Array:
    """A few rounds are enough: the kinds need only cover the tokens."""
    centres = tokens[fixed_sample(len(tokens), _KINDS)]
    for _ in range(_ROUNDS):
        members = product(tokens, centres.T).argmax(axis=1) == np.arange(len(centres))[:, None]
        centres = of_length_one(product(members.astype(np.float32), tokens) + centres / 1000)
    return centres
