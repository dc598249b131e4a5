"""What the learners on patches share: the scorers that need only good photos."""

from typing import Annotated, ClassVar

from pydantic import Field

from qcsvm.core.arrays import Array
from qcsvm.core.records import Count
from qcsvm.data.labels import Task
from qcsvm.learners.base import Fit, Fold, Learner, Shape
from qcsvm.learners.patch.bank import CANDIDATES_A_TOKEN
from qcsvm.learners.patch.blending import HANDICAPS, blends_of
from qcsvm.learners.patch.good import GoodPatches
from qcsvm.learners.patch.scorers import GoodScorers
from qcsvm.model.patch_predictor import PatchPredictor, prediction_of
from qcsvm.model.scorers.base import Scorer, ScorerResult


class PatchLearner(Learner):
    tasks: ClassVar[tuple[Task, ...]] = ("inspection",)
    takes_tokens = True
    needs_defects = False
    boundary = 2.0
    memory_advice = "or give it a smaller bank"
    bank: Annotated[Count, Field(ge=10, le=50_000)] = 4000
    """How many good tokens each layer's memory bank keeps."""
    top: Annotated[Count, Field(le=32)] = 3
    """A photo's score is the mean of so many of its worst patches."""
    screen: bool = True
    """Leave out, and name, good photos that look defective beside the other good ones."""

    def good_scorers(self, fold: Fold) -> GoodScorers:
        assert fold.patches is not None
        examples, once, key = fold.patches.train, fold.matrices.once, (self.bank, self.screen)
        good = once.get(("banks", *key), lambda: GoodPatches.of(examples, *key))
        return once.get(("scorers", self.top, *key), lambda: GoodScorers.fit(good, self.top))

    def from_good_alone(self, fold: Fold) -> Fit:
        good = self.good_scorers(fold)
        blends = blends_of(list(good.weights), HANDICAPS, good.deviations(good.calibration_rows))
        predictor = PatchPredictor(
            scorers=good.scorers, calibrators=good.calibrators, blends=tuple(blends)
        )
        return self.fit_of(fold, predictor, gap=None, is_sound=True)

    def memory(self, shape: Shape, capacity: int) -> int:
        return self.bank * (6 * CANDIDATES_A_TOKEN * shape.width + 30_000)

    def fit_of(
        self, fold: Fold, predictor: PatchPredictor, gap: float | None, is_sound: bool
    ) -> Fit:
        assert fold.patches is not None
        good, test = self.good_scorers(fold), fold.patches.test
        # The settings of a fold share these scorers, which take most of the time.
        shared: dict[int, dict[int, ScorerResult]] = {
            id(scorer): fold.matrices.once.get(("results", id(scorer)), dict)
            for scorer in good.scorers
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
