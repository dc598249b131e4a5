"""Labelled examples with a model's verdicts on them, and the figures that follow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Array, Mask, Vector
from qcsvm.core.errors import ConfigError
from qcsvm.core.verdicts import Reason, ReasonCode, Verdict
from qcsvm.model.decision import Decision
from qcsvm.model.file import ModelFile
from qcsvm.model.model import Model
from qcsvm.results.rates import InspectionFigures, figures_of
from qcsvm.results.shots import PartScores, Shots

_UNLIKE = Reason(ReasonCode.UNLIKE_TRAINING, "unlike the training photos")


def require_inspection(stored: ModelFile, name: object, command: str) -> None:
    if (task := stored.model.targets.task) != "inspection":
        raise ConfigError(
            f"{command} needs good and defective parts, but the task of {name} is {task}.\n"
            "Set data.good, and data.task to inspection."
        )


@dataclass(frozen=True)
class Example:
    path: str
    label: str
    score: float
    verdict: str
    reason: str
    part: str
    view: str
    sha256: str  # empty for a table's row, and in format version 1
    reason_code: ReasonCode
    # The score, if the guard would object to the photo in that case.
    unusable_if_passing: float = math.nan
    unusable_if_failing: float = math.nan
    # By the final model, of a defective part that it was trained on and its guard does not stop.
    trained_score: float = math.nan
    # The path as the run's tables give it: relative to the data's folder, from format 4 on.
    name: str = ""

    @classmethod
    def unjudged(cls, path: str, label: str, part: str, view: str, sha256: str) -> "Example":
        return cls(
            path, label, math.nan, Verdict.ERROR, "", part, view, sha256, ReasonCode.UNREADABLE
        )

    @property
    def is_unusable(self) -> bool:
        return self.reason_code.is_unusable

    @property
    def key(self) -> str:
        return self.sha256 or self.path


@dataclass(frozen=True)
class Verdicts:
    model: Model
    examples: Sequence[Example]

    def __len__(self) -> int:
        return len(self.examples)

    def __iter__(self) -> Iterator[Example]:
        return iter(self.examples)

    def column(self, name: str) -> Array:
        return np.array([getattr(example, name) for example in self])

    @cached_property
    def scores(self) -> Vector:
        return self.column("score")

    @cached_property
    def is_defective(self) -> Mask:
        return self.model.targets.class_numbers([example.label for example in self]) == 1

    @cached_property
    def passes(self) -> Mask:
        return self.column("verdict") == Verdict.GOOD

    @cached_property
    def shots(self) -> Shots:
        parts = np.unique(self.column("part"), return_inverse=True)[1]
        if len(views := [view.casefold() for view in self.model.views]) < 2:
            return Shots.of_one_view(parts)
        numbers = [views.index(example.view.casefold()) for example in self]
        return Shots(parts, np.array(numbers, np.intp), len(views))

    @cached_property
    def figures(self) -> InspectionFigures:
        labels, model = [example.label for example in self], self.model
        results = self.scores[:, None], self.column("verdict"), self.column("is_unusable")
        figures = figures_of(model.targets, labels, *results, self.shots, model.decision.threshold)
        assert isinstance(figures, InspectionFigures)
        return figures

    @cached_property
    def part_scores(self) -> PartScores:
        passing, failing = (
            ~np.isnan(self.column(f"unusable_if_{x}")) for x in ("passing", "failing")
        )
        objections = (passing, failing) if self.model.is_guarded else None
        trained = self.column("trained_score")
        return PartScores.of(self.shots, self.scores, self.is_defective, objections, trained)

    @property
    def passing_defects(self) -> list[str]:
        """The examples labelled defective whose parts the final model passes."""
        passes = self.model.decision.passes(self.column("trained_score"))
        rows = np.flatnonzero(self.shots.escaping(passes, self.is_defective))
        return [self.examples[row].name for row in rows.tolist()]

    def under(self, decision: Decision) -> "Verdicts":
        """The verdicts of the same scores and the same guard, by another rule."""
        by_score = decision.verdicts(self.model.targets, self.scores[:, None])
        if_failing = self.column("unusable_if_failing")
        is_refused = decision.passes(self.column("unusable_if_passing"))
        is_refused |= ~np.isnan(if_failing) & ~decision.passes(if_failing)
        examples = []
        for example, (verdict, why), refused in zip(self, by_score, is_refused, strict=True):
            if refused and verdict != Verdict.ERROR:
                verdict, why = Verdict.REVIEW, _UNLIKE
            examples.append(
                replace(example, verdict=verdict, reason=why.text, reason_code=why.code)
            )
        return Verdicts(self.model.model_copy(update={"decision": decision}), examples)
