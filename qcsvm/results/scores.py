"""The table of scores: a row for each labelled example, with what a model made of it.

Error rates, limits and pages are all computed from this table, whether a run has just made it or
it was read back from a run folder.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from qcsvm.anomaly.predictor import PatchPredictor
from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector, slices
from qcsvm.core.progress import Progress
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.core.verdicts import Objection, Verdict
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.parts import Grouping
from qcsvm.model.branch import Branch
from qcsvm.model.decision import Decision, decide, scores_of
from qcsvm.model.inspection import Detail
from qcsvm.model.inspector import photos_per_batch, view_for
from qcsvm.model.model import Model
from qcsvm.results.rates import Figures, InspectionFigures, figures_of
from qcsvm.results.shots import PartScores, Shots
from qcsvm.vision.pipeline import with_caches

_TABLE_ROWS_PER_BATCH = 10_000


def column(values: Any) -> Array:
    """Return Python objects, such as strings, as a one-dimensional array that keeps them whole."""
    return np.fromiter(values, object)


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """A model's scores and verdicts on labelled examples, which are photos or rows of a table.

    Every field after `folder` is an array with one entry for each example.
    """

    model: Model
    folder: Path | None  # The names are relative to this. Without it, they are paths themselves.
    names: Array  # This is the name of a photo's file, or a table's file and line.
    hashes: Array  # This is the SHA-256 of a photo's file, or "" where none is known.
    labels: Array
    parts: Array  # Photos of one physical part have the same name here.
    views: Array
    folds: Indices  # This is the fold that held the example out, or -1 if it was not trained on.
    outputs: Matrix  # With several classes there is a column for each, and otherwise just one.
    verdicts: Array
    reasons: Array
    reason_codes: Array
    kinds: Array  # This is the kind of defect that the model named, or "".
    # These hold a photo's score if the guard would send it to review in the case that this score
    # passes, or fails, and otherwise NaN. Format 2 holds the score of the region objected to.
    unusable_if_passing: Vector
    unusable_if_failing: Vector
    # This is the final model's score for a defective part that it was trained on. It is NaN for
    # other examples, and where the guard would stop the part anyway.
    trained_scores: Vector
    # A run folder's CSV files hold none of the last three, which are then -1, None and empty.
    dataset_rows: Indices
    maps: Array = field(repr=False)
    regions: Array = field(repr=False)  # This maps each region's name to its score and verdict.

    @classmethod
    def of(
        cls, model: Model, dataset: Dataset, grouping: Grouping, details: Mapping[int, Detail]
    ) -> "ScoreTable":
        """Tabulate a model's results, which are keyed by the rows of the dataset."""
        rows = sorted(details)
        inspections = [details[row].inspection for row in rows]
        objections = [details[row].objection for row in rows]
        outputs = np.array([details[row].outputs for row in rows])
        scores = scores_of(outputs)
        hashes = dataset.hashes if isinstance(dataset, PhotoDataset) else [""] * len(dataset)
        return cls(
            # The dataset may have other labels for good parts than training had.
            model=model.model_copy(update={"targets": dataset.targets}),
            folder=dataset.folder,
            names=column(dataset.names)[rows],
            hashes=column(hashes)[rows],
            labels=column(dataset.labels)[rows],
            parts=_unique_part_names(grouping, rows),
            views=column(dataset.views)[rows],
            folds=np.full(len(rows), -1),
            outputs=outputs,
            verdicts=column(str(x.verdict) for x in inspections),
            reasons=column(x.reason for x in inspections),
            reason_codes=column(x.reason_code for x in inspections),
            kinds=column(x.kind or "" for x in inspections),
            unusable_if_passing=np.where([bool(x.if_passing) for x in objections], scores, np.nan),
            unusable_if_failing=np.where([bool(x.if_failing) for x in objections], scores, np.nan),
            trained_scores=np.full(len(rows), np.nan),
            dataset_rows=np.array(rows, np.intp),
            maps=column(x.map for x in inspections),
            regions=column(x.regions for x in inspections),
        )

    def __len__(self) -> int:
        return len(self.names)

    def _columns(self) -> dict[str, Any]:
        values = {x.name: getattr(self, x.name) for x in fields(self)}
        return {name: x for name, x in values.items() if isinstance(x, np.ndarray)}

    def take(self, rows: Indices) -> "ScoreTable":
        """Return a table of the given rows, in that order."""
        return replace(self, **{name: values[rows] for name, values in self._columns().items()})

    def followed_by(self, other: "ScoreTable") -> "ScoreTable":
        """Return this table with the rows of another one, from the same model, appended."""
        joined: dict[str, Any] = {
            name: np.concatenate([values, getattr(other, name)])
            for name, values in self._columns().items()
        }
        return replace(self, **joined)

    def under(self, decision: Decision) -> "ScoreTable":
        """Return the table with the verdicts that the same scores get under other limits."""
        # The stored scores say whether an objection holds, since in format 2 they are a region's.
        holds = decision.passes(self.unusable_if_passing)
        holds |= ~np.isnan(self.unusable_if_failing) & ~decision.passes(self.unusable_if_failing)
        objections = [Objection.of_flags(flag, flag) for flag in holds.tolist()]
        rulings = decide(decision, self.model.targets, self.outputs, objections)
        return replace(
            self,
            model=self.model.model_copy(update={"decision": decision}),
            verdicts=column(str(ruling.verdict) for ruling in rulings),
            reasons=column(ruling.reason.text for ruling in rulings),
            reason_codes=column(ruling.reason.code for ruling in rulings),
        )

    @cached_property
    def scores(self) -> Vector:
        return scores_of(self.outputs)

    @cached_property
    def paths(self) -> Array:
        """The path at which each example's file can be read. Formats 1 to 3 have absolute names."""
        if (folder := self.folder) is None:
            return self.names
        return column(x if os.path.isabs(x) else os.path.normpath(folder / x) for x in self.names)

    @cached_property
    def keys(self) -> list[str]:
        """The name by which each example is recognised: its hash, or else its path."""
        return [sha256 or path for sha256, path in zip(self.hashes, self.paths, strict=True)]

    @cached_property
    def classes(self) -> Indices:
        """The number of each example's true class. In inspection, 0 is good and 1 defective."""
        return self.model.targets.class_numbers(self.labels.tolist())

    @property
    def is_defective(self) -> Mask:
        return self.classes == 1

    @cached_property
    def passes(self) -> Mask:
        return self.verdicts == Verdict.GOOD.value

    @cached_property
    def is_unusable(self) -> Mask:
        """Which photos show too little of their part for the verdict to say anything about it."""
        return np.array([code.is_unusable for code in self.reason_codes], bool)

    @cached_property
    def shots(self) -> Shots:
        """The part and the view of each example, as numbers."""
        parts = np.unique(self.parts, return_inverse=True)[1]
        if len(views := [view.casefold() for view in self.model.views]) < 2:
            return Shots.of_one_view(parts)
        numbers = [views.index(view.casefold()) for view in self.views]
        return Shots(parts, np.array(numbers, np.intp), len(views))

    @cached_property
    def figures(self) -> Figures:
        """The error rates and their bounds, of whichever sort the model's task has."""
        return figures_of(
            self.model.targets,
            self.labels.tolist(),
            self.outputs,
            self.verdicts,
            self.is_unusable,
            self.shots,
            self.model.decision.threshold,
        )

    @property
    def inspection_figures(self) -> InspectionFigures:
        """The error rates and their bounds, where the task is known to be inspection."""
        assert isinstance(self.figures, InspectionFigures)
        return self.figures

    @cached_property
    def part_scores(self) -> PartScores:
        """The scores of the parts, from which the limits are placed."""
        objections = None
        if self.model.is_guarded:
            objections = ~np.isnan(self.unusable_if_passing), ~np.isnan(self.unusable_if_failing)
        branches = self.model.branches
        z_scores = len(branches) if give_z_scores(branches) else 0
        return PartScores.of(
            self.shots, self.scores, self.is_defective, objections, self.trained_scores, z_scores
        )

    @property
    def passing_defects(self) -> list[str]:
        """The names of the defects that the final model passes, though it was trained on them."""
        passes = self.model.decision.passes(self.trained_scores)
        return self.names[self.shots.escaping(passes, self.is_defective)].tolist()


def give_z_scores(branches: Sequence[Branch]) -> bool:
    """Tell whether every branch scores in deviations of good parts, as learners on patches do."""
    return all(
        isinstance(branch.predictor, PatchPredictor)
        and branch.predictor.gives_z_scores
        and (branch.centre, branch.spread) == (0, 1)
        for branch in branches
    )


def _unique_part_names(grouping: Grouping, rows: Sequence[int]) -> Array:
    """Return the name of each row's part, numbered where different parts have the same name."""
    namesakes: dict[str, dict[int, int]] = defaultdict(dict)
    names = []
    for row in rows:
        name = grouping.part_names[row]
        number = namesakes[name].setdefault(int(grouping.parts[row]), len(namesakes[name]) + 1)
        names.append(name if number == 1 else f"({number}) {name}")
    return column(names)


def with_cached_tokens(model: Model) -> Model:
    """Return the model with its networks set to keep each photo's features in the cache."""
    branches = tuple(
        branch.model_copy(update={"transforms": with_caches(branch.transforms)})
        for branch in model.branches
    )
    return model.model_copy(update={"branches": branches})


def score_examples(
    model: Model, dataset: Dataset, grouping: Grouping, rows: Indices, jobs: int
) -> ScoreTable:
    """Inspect some rows of a dataset with a finished model, and return the table of results."""
    cached, examples = with_cached_tokens(model), dataset.examples

    def judged(batch: Indices) -> list[Detail]:
        if isinstance(examples, Rows):
            return cached.judge(examples.take(batch))
        pictures = {row: examples.one(row) for row in batch.tolist()}
        details = []
        for (view, *_), members in groupby(
            pictures, lambda row: (dataset.views[row], pictures[row].shape, pictures[row].dtype)
        ):
            alike = list(members)
            photos = Rows.of_pictures(np.stack([pictures[row] for row in alike]))
            details += cached.judge(photos, view_for(model, view), dataset.source_sizes(alike))
        return details

    step = _TABLE_ROWS_PER_BATCH if isinstance(examples, Rows) else photos_per_batch(model)
    details: list[Detail] = []
    with Progress("Inspecting", len(rows), "example") as progress:
        for batch in ordered_map(judged, (rows[part] for part in slices(len(rows), step)), jobs):
            details += batch
            progress.advance(len(batch))
    return ScoreTable.of(model, dataset, grouping, dict(zip(rows.tolist(), details, strict=True)))
