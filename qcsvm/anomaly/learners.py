"""What the learners on patches share: the scorers that need only good photos."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from qcsvm.anomaly import svm_fitting, witnesses
from qcsvm.anomaly.blending import HANDICAPS, blends_of, calibrator_of, fitted_weights
from qcsvm.anomaly.examples import PatchFold
from qcsvm.anomaly.good_patches import GoodPatches
from qcsvm.anomaly.good_scorers import GoodScorers
from qcsvm.anomaly.memory_bank import CANDIDATES_A_TOKEN
from qcsvm.anomaly.predictor import Blend, PatchPredictor, prediction_of
from qcsvm.anomaly.scorer import Calibrator, Scorer, ScorerResult
from qcsvm.anomaly.svm_fitting import FittedSvm, SvmProblem
from qcsvm.anomaly.witnesses import MOST_WITNESSES
from qcsvm.core.arrays import Array, Mask, Matrix
from qcsvm.core.labels import Task
from qcsvm.core.learner import Fit, Learner
from qcsvm.core.records import Count, Positive
from qcsvm.svm.kernels.formulas import Gaussian
from qcsvm.svm.losses import LOSSES
from qcsvm.svm.vector_learner import Iterative

# In a summary: four layers of five statistics.
_VECTORS_A_SUMMARY = 20
# What the surface's blend and the two SVMs weigh, until many defects show otherwise.
_USUAL_WEIGHTS = (0.7, 0.7, 0.2)
# The blends without an SVM fall so many deviations behind for each e-fold beyond so many defects.
_TRUST_IN_DEFECTS, _DEFECTS_TO_TRUST = 0.6, 5
# The SVM on tokens counts alone from so far behind. It stops a taught defect that looks usual.
_HANDICAP_OF_THE_SVM = 3.0


class PatchLearner(Learner):
    tasks: ClassVar[tuple[Task, ...]] = ("inspection",)
    takes_tokens = True
    needs_defects = False
    boundary = 2.0
    bank: Annotated[Count, Field(ge=10, le=50_000)] = 4000
    """How many good tokens each layer's memory bank keeps."""
    top: Annotated[Count, Field(le=32)] = 3
    """A photo's score is the mean of so many of its worst patches."""
    screen: bool = True
    """Leave out, and name, good photos that look defective beside the other good ones."""

    @abstractmethod
    def fit(self, fold: PatchFold) -> Fit:
        """Train on the fold's training photos, and score the photos that it holds out."""

    def good_scorers(self, fold: PatchFold) -> GoodScorers:
        examples, once, key = fold.train, fold.once, (self.bank, self.screen)
        good = once.get(("banks", *key), lambda: GoodPatches.of(examples, *key))
        return once.get(("scorers", self.top, *key), lambda: GoodScorers.fit(good, self.top))

    def from_good_alone(self, fold: PatchFold) -> Fit:
        good = self.good_scorers(fold)
        blends = blends_of(list(good.weights), HANDICAPS, good.deviations(good.calibration_rows))
        predictor = PatchPredictor(
            scorers=good.scorers, calibrators=good.calibrators, blends=tuple(blends)
        )
        return self.fit_of(fold, predictor, gap=None, is_sound=True)

    def memory(self, photos: int, width: int) -> int:
        return self.bank * (6 * CANDIDATES_A_TOKEN * width + 30_000)

    def fit_of(
        self, fold: PatchFold, predictor: PatchPredictor, gap: float | None, is_sound: bool
    ) -> Fit:
        good, test = self.good_scorers(fold), fold.test
        # The settings of a fold share these scorers, which take most of the time.
        shared: dict[int, dict[int, ScorerResult]] = {
            id(scorer): fold.once.get(("results", id(scorer)), dict) for scorer in good.scorers
        }
        joined = []
        for row in range(len(test)):
            grid, results = test.one(row), []
            for scorer in predictor.scorers:
                known = shared.get(id(scorer), {})
                results.append(known.get(row) or known.setdefault(row, scorer.result(grid)))
            joined.append(predictor.joined(grid, results))
        prediction, arrays = prediction_of(joined), _arrays(predictor.scorers)
        return Fit(
            prediction.outputs,
            nonzeros=sum(len(each) for each in arrays if each.ndim == 2),
            size=sum(each.size for each in arrays),
            gap=gap,
            converged=is_sound,
            predictor=lambda: predictor,
            maps=prediction.maps or (),
            suspects=tuple(good.good.suspects.tolist()),
        )


def _arrays(scorers: tuple[Scorer, ...]) -> list[Array]:
    return [value for scorer in scorers for _, value in scorer if hasattr(value, "ndim")]


class NearestGood(PatchLearner):
    """How far a photo's patches, places and composition are from good ones. It needs no defects."""

    name = "nearest_good"
    uses_defects = False

    def certificate(self) -> str:
        return "Nothing is optimised, so there is nothing to certify."

    def fit(self, fold: PatchFold) -> Fit:
        return self.from_good_alone(fold)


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

    def memory(self, photos: int, width: int) -> int:
        pooled = min(photos, svm_fitting.MOST_PHOTOS)
        tokens = witnesses.most_tokens(photos, self.witnesses, self.rounds)
        of_pooled = pooled * (2 * _VECTORS_A_SUMMARY * width + 4 * pooled)
        return super().memory(photos, width) + 8 * max(of_pooled, 4 * tokens**2)

    def certificate(self) -> str:
        return (
            "The duality gap proves each SVM optimal for what it was given: the last witnesses and "
            "good tokens, or the pooled photos. It does not say that the witnesses are the best "
            "ones, nor that they lie on the defects. Without defects, no SVM is fitted."
        )

    def fit(self, fold: PatchFold) -> Fit:
        if not len(fold.train.defective):
            return self.from_good_alone(fold)
        good, once, key = self.good_scorers(fold), fold.once, (self.bank, self.screen)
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
                    lambda: svm_fitting.fit_pooled(good.good, start.rows, self.stopping),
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
