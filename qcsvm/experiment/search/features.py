"""Running each pipeline's steps on the photos, and handing the result to the right trainer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from qcsvm.anomaly.trainer import PatchTrainer
from qcsvm.core.cache import content_hash
from qcsvm.core.folds import REFIT, Folds
from qcsvm.core.learner import Trainer
from qcsvm.core.memory import Budget
from qcsvm.core.records import fingerprint
from qcsvm.core.rows import Rows
from qcsvm.core.steps import NoFeaturesError, Step, Transform
from qcsvm.data.photos import Photos
from qcsvm.svm.protocol import VectorTrainer
from qcsvm.vision.patch_grid import PatchGrids
from qcsvm.vision.pipeline import Pipeline, run_photo_steps
from qcsvm.vision.steps import photos_after


@dataclass(frozen=True)
class Features:
    """One pipeline's features of the training examples, ready for learners to be fitted on."""

    pipeline: Pipeline
    trainer: Trainer
    photo_transforms: tuple[Transform, ...] = ()

    @property
    def folds(self) -> Folds:
        return self.trainer.folds

    @property
    def transforms(self) -> tuple[Transform, ...]:
        """All steps from a photo to a predictor's input, as fitted on all training rows."""
        return *self.photo_transforms, *self.trainer.transforms(REFIT)

    def on_folds(self, folds: Folds, jobs: int) -> "Features":
        """Return the same features, divided into other cross-validation folds."""
        return replace(self, trainer=self.trainer.on_folds(folds, jobs))

    def identity(self) -> str:
        """Return a hash of all that the fits depend on, apart from the data and the settings."""
        folds = self.folds
        of_folds = folds.numbers, folds.targets, folds.is_used, folds.seed
        return fingerprint(content_hash(self.photo_transforms), *of_folds, *self.trainer.identity())


@dataclass(frozen=True)
class Prepared:
    """The features of every pipeline that could be computed, and the reasons for any others."""

    all_features: list[Features]
    left_out: list[str]  # a sentence for each other pipeline, with the cause
    budget: Budget  # the memory that remains beside the features


def prepare_features(
    pipelines: Sequence[Pipeline],
    examples: Photos | Rows,
    flips: Sequence[str],
    folds: Folds,
    jobs: int,
    budget: Budget,
    leading: Sequence[Transform] = (),
) -> Prepared:
    """Fit and apply the pipelines. The `leading` transforms, such as a locator, come first."""
    if isinstance(examples, Photos):
        examples = photos_after(leading, examples)
    # Pipelines that differ only in their column steps share the work on the photos.
    done: dict[tuple[Step, ...], tuple[tuple[Transform, ...], Rows | PatchGrids]] = {}
    held = examples if isinstance(examples, Rows) else examples.held
    prepared, failures = [], []
    for pipeline in pipelines:
        steps = pipeline.photo_steps
        try:
            if steps not in done:
                done[steps] = run_photo_steps(steps, examples, flips, jobs, budget, folds.seed)
                rows = done[steps][1]
                if isinstance(rows, Rows) and (held is None or rows.values is not held.values):
                    budget = budget.less(rows.nbytes)
            transforms, rows = done[steps]
            trainer = (
                VectorTrainer.of(rows, folds, pipeline.column_steps, jobs)
                if isinstance(rows, Rows)
                else PatchTrainer(rows, folds)
            )
            prepared.append(Features(pipeline, trainer, (*leading, *transforms)))
        except NoFeaturesError as error:
            failures.append((pipeline, error))
    if not prepared:
        raise failures[0][1]
    left_out = [f"The features {each.name} were left out. {why}" for each, why in failures]
    return Prepared(prepared, left_out, budget)
