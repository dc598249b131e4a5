"""The composition scorer, which compares how many patches of each kind a photo shows."""

from functools import cached_property

import numpy as np

from qcsvm.anomaly.defaults import SCORING
from qcsvm.anomaly.good_patches import GoodPatches
from qcsvm.anomaly.scorer import FittedScorer, Scorer, ScorerResult
from qcsvm.core.arrays import Array, Matrix, fixed_sample
from qcsvm.core.onnx_runtime import product
from qcsvm.core.records import Positive, Stored, StoredMatrix, StoredVector
from qcsvm.vision.backbones.backbone import l2_normalize
from qcsvm.vision.patch_grid import PatchGrid

# Stored models depend on these two constants, so they must never change.
# This is the temperature, in cosines, of the softmax that assigns a patch to the kinds. A patch
# between two kinds counts for both, so the counts change smoothly.
SOFTNESS = 0.08
# Anscombe's transform adds this to a count before it takes the square root.
COUNT_OFFSET = 0.375


class PatchKinds(Stored):
    """A vocabulary of typical good tokens, each of which stands for one kind of patch."""

    kind = "patch_kinds"
    centres: StoredMatrix  # (kinds, channels): cluster centres in the earliest layer, of length 1
    patches: Positive  # the counts are scaled to a photo with this many patches

    @cached_property
    def _columns(self) -> Array:
        return self.centres.T.astype(np.float32, order="C")

    def amounts(self, grid: PatchGrid) -> Array:
        """Count a photo's patches of each kind, wherever they lie, and return the counts' roots.

        The square root makes large and small counts vary alike.
        """
        weights = np.exp((product(grid.layers[0], self._columns) - 1) / SOFTNESS)
        shares = 1 / weights.sum(axis=1) @ weights / len(weights)
        return np.sqrt(shares * self.patches + COUNT_OFFSET)


class CompositionScorer(Scorer):
    """A scorer that finds too many or too few pieces, wherever in the photo they lie.

    Its score is the Mahalanobis distance of the photo's amounts of each kind of patch from the mean
    amounts of good photos.
    """

    kind = "composition"
    patch_kinds: PatchKinds
    centre: StoredVector
    whitening: StoredMatrix

    def result(self, grid: PatchGrid) -> ScorerResult:
        departures = (self.patch_kinds.amounts(grid) - self.centre) @ self.whitening
        return ScorerResult.of_whole(float(np.linalg.norm(departures)), grid)


def fit_composition(good: GoodPatches, top: int) -> list[FittedScorer]:
    """Fit the composition scorer on the good photos. It has no use for `top`."""
    examples = good.examples
    rows = examples.sample(good.trusted, SCORING.composition_photos)
    patches = len(examples.grids.one(rows[0]).tokens)
    centres = _spherical_k_means(good.sampled_tokens, examples.seed)
    kinds = PatchKinds(centres=centres, patches=patches)
    known = {row: kinds.amounts(examples.grids.one(row)) for row in rows.tolist()}
    amounts = np.array(list(known.values()), float)

    def score_as_new(row: int, grid: PatchGrid) -> float:
        others = amounts[~examples.left_out_for(row, rows)]
        departures = (known[row] if row in known else kinds.amounts(grid)) - others.mean(axis=0)
        return float(departures @ np.linalg.solve(_covariance(others), departures)) ** 0.5

    whitening = np.linalg.inv(np.linalg.cholesky(_covariance(amounts))).T
    scorer = CompositionScorer(patch_kinds=kinds, centre=amounts.mean(axis=0), whitening=whitening)
    return [FittedScorer(scorer, score_as_new)]


def _covariance(amounts: Matrix) -> Matrix:
    """Return the covariance of (photos, kinds) amounts, with a ridge that makes it invertible."""
    departures = amounts - amounts.mean(axis=0)
    covariance = departures.T @ departures / len(amounts)
    ridge = max(SCORING.composition_ridge * np.trace(covariance) / len(amounts), 1e-6)
    return covariance + ridge * np.eye(len(covariance))


def _spherical_k_means(tokens: Array, seed: int) -> Array:
    """Cluster (count, channels) tokens by their cosines, and return the centres at length 1."""
    centres = tokens[fixed_sample(len(tokens), SCORING.patch_kinds, seed)]
    for _ in range(SCORING.clustering_rounds):
        members = product(tokens, centres.T).argmax(axis=1) == np.arange(len(centres))[:, None]
        # A trace of the old centre keeps a cluster without members where it was.
        centres = l2_normalize(product(members.astype(np.float32), tokens) + centres / 1000)
    return centres
