"""The paper's SVM on the patches of photos, from the photos' labels."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Mask, Matrix
from qcsvm.core.kernels.formulas import Gaussian
from qcsvm.core.records import Count, Positive
from qcsvm.learners.base import Fit, Fold, Iterative, Shape
from qcsvm.learners.on_patches import PatchLearner
from qcsvm.learners.patch import pooled, witnesses
from qcsvm.learners.patch.blending import HANDICAPS, blends_of, calibrator_of, fitted_weights
from qcsvm.learners.patch.fitting import FittedSvm, SvmProblem
from qcsvm.learners.patch.scorers import GoodScorers
from qcsvm.learners.patch.witnesses import MOST_WITNESSES
from qcsvm.losses import LOSSES
from qcsvm.model.patch_predictor import Blend, PatchPredictor
from qcsvm.model.scorers.base import Calibrator

# In a summary: four layers of five statistics.
_VECTORS_A_SUMMARY = 20
# What the surface's blend and the two SVMs weigh, until many defects show otherwise.
_USUAL_WEIGHTS = (0.7, 0.7, 0.2)
# The blends without an SVM fall so many deviations behind for each e-fold beyond so many defects.
_TRUST_IN_DEFECTS, _DEFECTS_TO_TRUST = 0.6, 5
# The SVM on tokens counts alone from so far behind. It stops a taught defect that looks usual.
_HANDICAP_OF_THE_SVM = 3.0


class LocalSvm(PatchLearner, Iterative):
    """`nearest_good`, joined with the paper's SVM on tokens as soon as there is one defect."""

    name = "local_svm"
    loss: Literal["hinge", "squared_hinge", "cubic_hinge"] = "squared_hinge"
    """One of the paper's three."""
    C: Positive = 2.0
    """The weight of the loss against the norm of f."""
    sigma: Positive = 1.0
    """The Gaussian's width. Tokens have length 1."""
    witnesses: Annotated[Count, Field(le=MOST_WITNESSES)] = 3
    """How many tokens stand for each defective photo."""
    rounds: Annotated[Count, Field(le=10)] = 3
    """How often the SVM is fitted; the witnesses are chosen again each time."""
    masks: bool = True
    """Where a photo has a mask or boxes, take its witnesses from within them."""
    combine: bool = True
    """Add the scorers of `nearest_good`, and with many defects an SVM on the photo as a whole."""
    class_weight: Positive | Literal["balanced"] = 1.0
    """What a defective photo weighs against a good one, where the scorers' weights are fitted."""

    def flexibility(self) -> float:
        return self.C

    def memory(self, shape: Shape, capacity: int) -> int:
        photos = min(shape.train, pooled.MOST_PHOTOS)
        tokens = witnesses.most_tokens(shape.train, self.witnesses, self.rounds)
        of_pooled = photos * (2 * _VECTORS_A_SUMMARY * shape.width + 4 * photos)
        return super().memory(shape, capacity) + 8 * max(of_pooled, 4 * tokens**2)

    def certificate(self) -> str:
        return (
            "The duality gap proves each SVM optimal for what it was given: the last witnesses and "
            "good tokens, or the pooled photos. It does not say that the witnesses are the best "
            "ones, nor that they lie on the defects. Without defects, no SVM is fitted."
        )

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        assert fold.patches is not None
        has_defects = len(fold.patches.train.defective)
        return (x._fit(fold) if has_defects else x.from_good_alone(fold) for x in settings)

    def _fit(self, fold: Fold) -> Fit:
        good, once, key = self.good_scorers(fold), fold.matrices.once, (self.bank, self.screen)
        examples = good.good.examples
        start = once.get(
            ("start", self.masks, *key), lambda: witnesses.Start.of(good.good, self.masks)
        )
        problem = SvmProblem(Gaussian(sigma=self.sigma), LOSSES[self.loss], self.C, self.stopping)
        svms = [witnesses.fit_on_witnesses(start, problem, self.witnesses, self.rounds, self.top)]
        if self.combine and examples.has_many_defects:
            svms.append(
                once.get(
                    ("pooled", self.stopping, *key),
                    lambda: pooled.fit_pooled(good.good, start.rows, self.stopping),
                )
            )
        is_defective = examples.is_defective[start.rows]
        scorers = tuple(each.scorer for each in svms)
        calibrators = tuple(calibrator_of(each.scores[~is_defective]) for each in svms)
        deviations = _deviations(svms, calibrators)
        blends = [Blend(weights=(1.0,), bias=0)]
        if self.combine:
            scorers, calibrators = good.scorers + scorers, good.calibrators + calibrators
            deviations = np.column_stack([good.deviations(start.rows), deviations])
            blends = self._blends(good, deviations, is_defective)
        predictor = PatchPredictor(scorers=scorers, calibrators=calibrators, blends=tuple(blends))
        gap = max(each.gap for each in svms)
        return self.fit_of(fold, predictor, gap, is_sound=gap <= self.tolerance)

    def _blends(self, good: GoodScorers, deviations: Matrix, is_defective: Mask) -> list[Blend]:
        """One with the SVMs; and those of `nearest_good`, for the defects that nobody taught."""
        examples, svms = good.good.examples, deviations.shape[1] - len(good.scorers)
        surface = good.weights[0] / good.weights[0].sum()
        weights = np.append(_USUAL_WEIGHTS[0] * surface, _USUAL_WEIGHTS[1 : 1 + svms])
        if examples.has_many_defects:
            odds = 1.0
            if self.class_weight != "balanced":
                odds = self.class_weight * len(examples.defective) / len(good.good.trusted)
            weights = fitted_weights(deviations, is_defective, weights, odds)
        lag = _TRUST_IN_DEFECTS * math.log(max(examples.defective_parts / _DEFECTS_TO_TRUST, 1))
        untaught = np.pad(good.weights, ((0, 0), (0, svms)))
        alone = np.eye(len(weights))[len(good.scorers)]
        handicaps = [0.0, _HANDICAP_OF_THE_SVM, *(lag + each for each in HANDICAPS)]
        return blends_of([weights, alone, *untaught], handicaps, deviations[~is_defective])


def _deviations(svms: Sequence[FittedSvm], calibrators: Sequence[Calibrator]) -> Matrix:
    pairs = zip(svms, calibrators, strict=True)
    return np.column_stack([calibrator.deviations(svm.scores) for svm, calibrator in pairs])
