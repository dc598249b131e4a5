"""What the learners on places share: the bank of good tokens, and their fits."""

from typing import Annotated, ClassVar

from pydantic import Field

from qcsvm.core.arrays import Array
from qcsvm.core.records import Count
from qcsvm.data.labels import Task
from qcsvm.learners.base import Fit, Fold, Learner, Shape
from qcsvm.learners.patch.bank import CANDIDATES_A_TOKEN, GoodTokens, choose_bank
from qcsvm.model.places import PlaceScorer

Places = Annotated[Count, Field(le=32)]


class PlaceLearner(Learner):
    tasks: ClassVar[tuple[Task, ...]] = ("inspection",)
    takes_tokens = True
    memory_advice = "or give it a smaller bank"
    bank: Annotated[Count, Field(ge=10, le=50_000)] = 4000
    """How many good tokens are kept."""
    top: Places = 3
    """A photo's score is the mean of so many of its worst places."""
    screen: bool = True
    """Leave out, and name, good photos that look defective beside the other good ones."""

    def good_tokens(self, fold: Fold) -> GoodTokens:
        assert fold.places is not None
        examples, key = fold.places.train, (self.bank, self.screen)
        return fold.matrices.once.get(("bank", *key), lambda: choose_bank(examples, *key))

    def memory(self, shape: Shape, capacity: int) -> int:
        return self.bank * (6 * CANDIDATES_A_TOKEN * shape.width + 30_000)

    def fit_of(self, fold: Fold, scorer: PlaceScorer, gap: float | None, is_sound: bool) -> Fit:
        assert fold.places is not None
        novelties: dict[int, Array] = fold.matrices.once.get(("test", self.bank, self.screen), dict)
        prediction = scorer.predict(fold.places.test, novelties)
        count = len(scorer.bank.tokens) + (len(scorer.svm.vectors) if scorer.svm else 0)
        pooled = 3 * len(scorer.pooled.centre) if scorer.pooled else 0
        return Fit(
            prediction.outputs,
            nonzeros=count,
            size=count * scorer.bank.tokens.shape[1] + pooled,
            gap=gap,
            converged=is_sound,
            predictor=lambda: scorer,
            maps=prediction.maps or (),
            suspects=tuple(self.good_tokens(fold).suspects.tolist()),
        )
