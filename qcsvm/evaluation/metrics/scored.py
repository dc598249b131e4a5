"""Examples of a data set, with what a model made of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector
from qcsvm.model.decision import scores_of
from qcsvm.model.defect_map import DefectMap
from qcsvm.model.results import Detail, Inspection


@dataclass(frozen=True)
class Scored:
    """The examples' results, also as columns."""

    rows: Indices  # rising
    details: Sequence[Detail]

    @classmethod
    def of(cls, results: Iterable[tuple[int, Detail]]) -> "Scored":
        ordered = sorted(results, key=lambda pair: pair[0])
        return cls(np.array([row for row, _ in ordered]), [detail for _, detail in ordered])

    @cached_property
    def inspections(self) -> list[Inspection]:
        return [detail.inspection for detail in self.details]

    @cached_property
    def outputs(self) -> Matrix:
        return np.array([detail.outputs for detail in self.details])

    @cached_property
    def scores(self) -> Vector:
        return scores_of(self.outputs)

    @cached_property
    def verdicts(self) -> Array:
        return np.array([str(each.verdict) for each in self.inspections])

    @cached_property
    def reasons(self) -> list[str]:
        return [each.reason for each in self.inspections]

    @cached_property
    def is_unusable(self) -> Mask:
        """Such a verdict is no evidence of skill."""
        return np.array([each.reason_code.is_unusable for each in self.inspections])

    @cached_property
    def maps(self) -> list[DefectMap | None]:
        return [each.map for each in self.inspections]

    @cached_property
    def kinds(self) -> list[str]:
        return [each.kind or "" for each in self.inspections]
