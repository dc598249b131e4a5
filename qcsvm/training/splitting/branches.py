"""What each branch of a model is trained on: a view's photos, or a region of them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Indices, Matrix
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.features.base import Step
from qcsvm.features.crop import Crop
from qcsvm.features.pipeline import Pipeline, transformed
from qcsvm.features.regions import Ignore
from qcsvm.learners.base import Learner
from qcsvm.model.branch import branch_name
from qcsvm.training.config.config import Config
from qcsvm.training.results.partition import Partition
from qcsvm.training.search.folds import Folds
from qcsvm.training.splitting.partition import require_classes_in_folds


@dataclass(frozen=True)
class BranchPlan:
    view: str
    region: str
    rows: Indices
    folds: Folds
    pipelines: list[Pipeline]
    learners: list[Learner]

    @property
    def defective_parts(self) -> int:
        return len(np.unique(self.folds.parts[self.folds.targets[:, 0] > 0]))


def plan_branches(config: Config, dataset: Dataset, partition: Partition) -> Iterator[BranchPlan]:
    fold_of = np.full(len(dataset), -1)
    fold_of[partition.training] = partition.folds
    for view in dataset.view_names:
        rows, rectangles = dataset.rows_of(view, partition.training), config.view(view)
        numbers = np.unique(fold_of[rows], return_inverse=True)[1]
        for region in rectangles.regions or [""]:
            steps: list[Step] = [Ignore(areas=rectangles.ignore)] if rectangles.ignore else []
            if area := rectangles.regions.get(region):
                steps.append(Crop(left=area[0], top=area[1], width=area[2], height=area[3]))
            name = branch_name(view, region)
            targets = _targets(dataset, rows, steps)
            learners = config.all_learners()
            if dataset.targets.task == "inspection":
                classes = (targets[:, 0] > 0).astype(np.intp)
                if len(np.unique(numbers[classes == 1])) < 2:
                    learners = [each for each in learners if not each.needs_defects] or learners
                needs_defects = any(learner.needs_defects for learner in learners)
                where = f" of the {name}" if name else ""
                require_classes_in_folds(dataset, classes, numbers, needs_defects, where)
            folds = Folds(
                numbers,
                targets,
                partition.grouping.parts[rows],
                partition.grouping.groups[rows],
                copies=2 ** len(set(config.data.flips)),
                preprocess_all=config.validation.preprocessing == "all_data",
            )
            pipelines = [Pipeline((*steps, *each.steps)) for each in config.pipelines()]
            pipelines = [each for each in pipelines if any(x.suits(each) for x in learners)]
            yield BranchPlan(view, region, rows, folds, pipelines, learners)


def _targets(dataset: Dataset, rows: Indices, steps: list[Step]) -> Matrix:
    """Where a mask puts a photo's defects elsewhere, this region of it is a good one."""
    targets = dataset.targets.encode([dataset.labels[row] for row in rows])
    if not (steps and len(rows) and isinstance(dataset, PhotoDataset) and dataset.targets.good):
        return targets
    whole = within = dataset.photos.take(rows)
    for step in steps:
        within = transformed(within, step.fit(within, targets[:0]))  # type: ignore[arg-type]
    for place in np.flatnonzero(targets[:, 0] > 0).tolist():
        mask, own = whole.mask(place), within.mask(place)
        if mask is not None and own is not None and mask.any() and not own.any():
            targets[place] = -1
    return targets
