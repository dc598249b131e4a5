"""The model, the limits and the guards as format versions 1 and 2 stored them."""

import numpy as np

from qcsvm.core.arrays import Array, Matrix, Vector
from qcsvm.core.labels import Targets
from qcsvm.core.learner import Predictor
from qcsvm.core.records import (
    NotNegative,
    Rate,
    Stored,
    StoredIntegers,
    StoredVector,
)
from qcsvm.core.steps import Transform
from qcsvm.core.verdicts import Objection
from qcsvm.data.images import Decoding
from qcsvm.data.photos import at_size, reduced
from qcsvm.data.tables import Columns
from qcsvm.model.branch import Branch
from qcsvm.model.decision import Decision
from qcsvm.model.model import Model
from qcsvm.vision.guard.causes import LimitCheck
from qcsvm.vision.guard.guard import Guard, Look, TraitGuard


class Version1Model(Stored):
    """A model without views or regions. It is read as a `Model` with a single branch."""

    kind = "model"
    reader: Decoding | Columns
    transforms: tuple[Transform, ...]
    predictor: Predictor
    targets: Targets
    decision: Decision
    guard: Guard | None
    review_unlike: bool
    training_digests: StoredIntegers

    def migrated(self) -> Model:
        branch = Branch(
            reader=self.reader,
            transforms=self.transforms,
            predictor=self.predictor,
            guard=self.guard,
        )
        return Model(
            branches=(branch,),
            targets=self.targets,
            decision=self.decision,
            review_unlike=self.review_unlike,
            training_digests=self.training_digests,
        )


class ThresholdDecision(Stored):
    """A single threshold with a review band around it. It is read as a `Decision`."""

    kind = "decision"
    threshold: float = 0.0
    review_band: NotNegative = 0.0
    max_escape_rate: Rate | None = None
    max_false_reject_rate: Rate | None = None

    def migrated(self) -> Decision:
        return Decision(
            pass_below=self.threshold,
            fail_from=self.threshold,
            max_escape_rate=self.max_escape_rate,
            max_false_reject_rate=self.max_false_reject_rate,
        ).with_band(self.review_band)


class Version1Guard(Guard):
    """The guard of format version 1, which checks a photo's thumbnail, exposure and roughness.

    A photo that would pass is compared with the good training photos, and any other photo with
    all the training photos.
    """

    kind = "guard"
    goes_by_own_region = True

    def _small(self, photo: Array, size: tuple[int, int]) -> Array:
        return at_size(reduced(photo), size)

    def _objections(self, look: Look) -> list[Objection]:
        no_departures, no_limits = np.empty((len(look.photos), 0)), np.empty(0)
        return self._beyond(look, no_departures, no_limits, no_limits)

    def _beyond(
        self, look: Look, departures: Matrix, good_limits: Vector, overall_limits: Vector
    ) -> list[Objection]:
        """Object to each photo with a measure or a departure that lies beyond its limit."""
        if_failing = LimitCheck(look.as_any, self.overall, departures, overall_limits).reasons()
        if self.good is None:
            return list(map(Objection, if_failing, if_failing))
        if_passing = LimitCheck(look.as_good, self.good, departures, good_limits).reasons()
        return list(map(Objection, if_passing, if_failing))


class Version2Guard(TraitGuard, Version1Guard):
    """The guard of format version 2, which also checks fine detail, and so notices blur."""

    kind = "detail_guard"
    # These are the largest departures from the usual detail that a photo may have when it is
    # compared with the good training photos, and when it is compared with all of them.
    good_limits: StoredVector
    overall_limits: StoredVector

    def _objections(self, look: Look) -> list[Objection]:
        departures = self.reference.departures(look.traits)
        return self._beyond(look, departures, self.good_limits, self.overall_limits)
