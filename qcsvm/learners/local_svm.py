"""The paper's SVM on the places of photos, from the photos' labels."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from qcsvm.core.kernels.formulas import Gaussian
from qcsvm.core.records import Count, Positive
from qcsvm.learners.base import Fit, Fold, Iterative, Shape
from qcsvm.learners.on_places import PlaceLearner
from qcsvm.learners.patch import pooled, witnesses
from qcsvm.learners.patch.blending import fit_blend
from qcsvm.learners.patch.fitting import SvmProblem
from qcsvm.learners.patch.witnesses import MOST_WITNESSES
from qcsvm.losses import LOSSES
from qcsvm.model.places import PlaceScorer

# In a summary: four layers of five statistics.
_VECTORS_A_SUMMARY = 20


class LocalSvm(PlaceLearner, Iterative):
    """The paper's SVM on tokens, joined with `nearest_good` and an SVM on pooled tokens."""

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
    """Add the distance to the nearest good token, and an SVM on the photo as a whole."""
    class_weight: Positive | Literal["balanced"] = 1.0
    """What an escape weighs against a false reject, which decides where the score is 0."""

    def flexibility(self) -> float:
        return self.C

    def memory(self, shape: Shape, capacity: int) -> int:
        photos = min(shape.train, pooled.MOST_PHOTOS)
        tokens = witnesses.most_tokens(shape.train, self.witnesses, self.rounds)
        of_pooled = photos * (2 * _VECTORS_A_SUMMARY * shape.width + 4 * photos)
        return super().memory(shape, capacity) + 8 * max(of_pooled, 4 * tokens**2)

    def certificate(self) -> str:
        return (
            "The duality gap proves the last SVM on tokens optimal for its witnesses and good "
            f"tokens{', and the SVM on pooled tokens for its photos' * self.combine}. It does not "
            "say that the witnesses are the best ones, nor that they lie on the defects."
        )

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        return (setting._fit(fold) for setting in settings)

    def _fit(self, fold: Fold) -> Fit:
        good, once = self.good_tokens(fold), fold.matrices.once
        examples, key = good.examples, (self.bank, self.top, self.screen)
        start = once.get(
            ("start", self.masks, *key), lambda: witnesses.Start.of(good, self.top, self.masks)
        )
        problem = SvmProblem(Gaussian(sigma=self.sigma), LOSSES[self.loss], self.C, self.stopping)
        local = witnesses.fit_on_witnesses(start, problem, self.witnesses, self.rounds, self.top)
        scores = np.column_stack([start.novelty, local.scores, np.zeros(len(start.rows))])
        pooled_svm, gap = None, local.gap
        if self.combine:
            whole = once.get(
                ("pooled", self.stopping, *key),
                lambda: pooled.fit_pooled(good, start.rows, self.stopping),
            )
            scores[:, 2], pooled_svm, gap = whole.scores, whole.svm, max(gap, whole.gap)
        odds = 1.0
        if self.class_weight != "balanced":
            odds = self.class_weight * len(examples.defective) / len(good.trusted)
        is_used = self.combine, True, self.combine
        blend = fit_blend(scores, examples.is_defective[start.rows], odds, is_used)
        scorer = PlaceScorer(
            bank=good.bank, svm=local.svm, pooled=pooled_svm, top=self.top, blend=blend
        )
        return self.fit_of(fold, scorer, gap, is_sound=gap <= self.tolerance)
