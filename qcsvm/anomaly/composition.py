"""What a part is made of: how much of each kind of patch it shows, wherever those lie."""

from functools import cached_property

import numpy as np

from qcsvm.anomaly.good_patches import GoodPatches
from qcsvm.anomaly.scorer import FittedScorer, Scorer, ScorerResult
from qcsvm.core.arrays import Array, Matrix, fixed_sample
from qcsvm.core.onnx_runtime import product
from qcsvm.core.records import Positive, Stored, StoredMatrix, StoredVector
from qcsvm.vision.backbones.backbone import l2_normalize
from qcsvm.vision.patch_grid import PatchGrid

# In cosines. A patch between two kinds counts for both, so amounts change smoothly.
SOFTNESS = 0.08
# Anscombe's: the root of a count plus this varies alike, whether the count is large or small.
COUNT_OFFSET = 0.375

_KINDS, _ROUNDS, _MOST_PHOTOS = 128, 5, 200
# Added to each variance, as a share of their sum over the number of photos.
_RIDGE = 0.1


class PatchKinds(Stored):
    kind = "patch_kinds"
    centres: StoredMatrix  # of length 1, in the grid's earliest layer
    patches: Positive  # counts are scaled to a picture of so many

    @cached_property
    def _columns(self) -> Array:
        return self.centres.T.astype(np.float32, order="C")

    def amounts(self, grid: PatchGrid) -> Array:
        weights = np.exp((product(grid.layers[0], self._columns) - 1) / SOFTNESS)
        shares = 1 / weights.sum(axis=1) @ weights / len(weights)
        return np.sqrt(shares * self.patches + COUNT_OFFSET)


class CompositionScorer(Scorer):
    """The Mahalanobis distance of the amounts from those of good parts."""

    kind = "composition"
    patch_kinds: PatchKinds
    centre: StoredVector
    whitening: StoredMatrix

    def result(self, grid: PatchGrid) -> ScorerResult:
        departures = (self.patch_kinds.amounts(grid) - self.centre) @ self.whitening
        return ScorerResult.of_whole(float(np.linalg.norm(departures)), grid)


def composition(good: GoodPatches, top: int) -> list[FittedScorer]:
    examples = good.examples
    rows = examples.sample(good.trusted, _MOST_PHOTOS)
    patches = len(examples.grids.one(rows[0]).tokens)
    kinds = PatchKinds(centres=_spherical_k_means(good.common, examples.seed), patches=patches)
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


def _spherical_k_means(tokens: Array, seed: int) -> Array:
    """A few rounds are enough: the kinds need only cover the tokens."""
    centres = tokens[fixed_sample(len(tokens), _KINDS, seed)]
    for _ in range(_ROUNDS):
        members = product(tokens, centres.T).argmax(axis=1) == np.arange(len(centres))[:, None]
        centres = l2_normalize(product(members.astype(np.float32), tokens) + centres / 1000)
    return centres
