"""Examples of a data set, with what a model made of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector, slices
from qcsvm.core.defect_map import DefectMap
from qcsvm.core.progress import Progress
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.dataset import Dataset
from qcsvm.model.decision import scores_of
from qcsvm.model.inspection import Detail, Inspection
from qcsvm.model.inspector import photos_a_batch, view_for
from qcsvm.model.model import Model
from qcsvm.vision.pipeline import with_caches

_ROWS_A_BATCH = 10_000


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


def with_cached_tokens(model: Model) -> Model:
    branches = tuple(
        branch.model_copy(update={"transforms": with_caches(branch.transforms)})
        for branch in model.branches
    )
    return model.model_copy(update={"branches": branches})


def score_examples(model: Model, dataset: Dataset, rows: Indices, jobs: int) -> Scored:
    model, examples = with_cached_tokens(model), dataset.examples

    def judged(batch: Indices) -> list[Detail]:
        if isinstance(examples, Rows):
            return model.judge(examples.take(batch))
        pictures = {row: examples.one(row) for row in batch.tolist()}
        details = []
        for (view, *_), members in groupby(
            pictures, lambda row: (dataset.views[row], pictures[row].shape, pictures[row].dtype)
        ):
            photos = Rows.of_pictures(np.stack([pictures[row] for row in members]))
            details += model.judge(photos, view_for(model, view))
        return details

    step = _ROWS_A_BATCH if isinstance(examples, Rows) else photos_a_batch(model)
    details: list[Detail] = []
    with Progress("Inspecting", len(rows), "example") as progress:
        for some in ordered_map(judged, (rows[part] for part in slices(len(rows), step)), jobs):
            details += some
            progress.advance(len(some))
    return Scored.of(zip(rows.tolist(), details, strict=True))
