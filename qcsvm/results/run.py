"""All that a finished run knows. The tables, the summary and the page are made from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from qcsvm.core.arrays import Indices, Mask, Vector
from qcsvm.core.folds import Folds
from qcsvm.core.learner import Fit, Learner
from qcsvm.core.steps import Transform
from qcsvm.data.dataset import Dataset
from qcsvm.data.parts import Grouping
from qcsvm.model.branch import branch_name
from qcsvm.model.model import Model
from qcsvm.results.assessment import Assessment
from qcsvm.results.audit.findings import Finding
from qcsvm.results.defect_trials import PlantedDefect
from qcsvm.results.grid import Criterion, CrossValidationResult, Rule
from qcsvm.results.learning_curve import LearningCurve
from qcsvm.results.limits import ExpectedRates
from qcsvm.results.rates import InspectionFigures
from qcsvm.results.readiness import Readiness
from qcsvm.results.scores import ScoreTable

# Among fewer defective parts, the best AUC is mostly luck.
DEFECTS_TO_CHOOSE_BY = 15


@dataclass(frozen=True)
class Partition:
    training: Indices
    folds: Indices  # of the training rows
    holdout: Indices
    # Rows that are pinned to training but share a group with the holdout. They serve nothing.
    dropped: Indices
    grouping: Grouping  # of all rows
    # The paths of photos that the holdout would hold, had corrections not dropped them.
    unusable_in_holdout: tuple[str, ...] = ()


@dataclass(frozen=True)
class KindScores:
    """Of one kind's photos, and of one fold's good ones."""

    kind: str
    is_defective: Mask
    seen: Vector  # out of fold
    unseen: Vector  # from a fit without the kind


@dataclass(frozen=True)
class Certificate:
    gap: float | None
    converged: bool
    nonzeros: int
    size: int
    covers: str

    @classmethod
    def of(cls, learner: Learner, fit: Fit) -> "Certificate":
        return cls(fit.gap, fit.converged, int(fit.nonzeros), int(fit.size), learner.certificate())


@dataclass(frozen=True)
class BranchSearch:
    """The grid of one view or region."""

    view: str
    region: str
    rows: Indices  # of the dataset, in the order of the settings' outputs
    folds: Folds
    transforms: tuple[Transform, ...]  # of the chosen setting, fitted on all of its rows
    # The plain error first; the last one made the choice.
    criteria: list[Criterion]
    rule: Rule
    cv_results: list[CrossValidationResult]
    chosen: CrossValidationResult
    certificate: Certificate  # of the refit
    # For each pipeline, the time that its steps take on one example.
    feature_seconds: list[float]
    fits_from_journal: int
    is_short_of_memory: bool
    left_out: list[str]
    suspects: list[int]  # rows of the dataset labelled good that the refit would not learn from
    unseen_kinds: list[KindScores]
    learning_curve: LearningCurve | None

    @property
    def name(self) -> str:
        return branch_name(self.view, self.region)

    @property
    def has_one_class(self) -> bool:
        targets = self.folds.targets
        return bool((targets == targets[0]).all())

    def value(self, cv_result: CrossValidationResult, criterion: Criterion) -> float:
        folds, outputs = self.folds, cv_result.outputs - cv_result.setting.learner.boundary
        return float(criterion.costs(outputs, folds.targets, folds.parts).mean())

    def seconds(self, cv_result: CrossValidationResult) -> float | None:
        """From an example in memory to its score."""
        own = cv_result.seconds_a_row
        return own and own + self.feature_seconds[cv_result.setting.features]


@dataclass(frozen=True)
class RunResult:
    config_yaml: str  # for the report, so each path is cut to its last name
    data_path: Path
    dataset: Dataset
    partition: Partition
    searches: list[BranchSearch]  # one for each branch of the model
    model: Model
    out_of_fold: Assessment
    holdout: Assessment | None
    findings: list[Finding]
    readiness: Readiness | None
    warnings: list[str]
    expected: ExpectedRates | None  # This is None unless the limits were placed for a rate.
    planted_defects: list[PlantedDefect]

    @property
    def tables(self) -> list[ScoreTable]:
        """The out-of-fold scores, followed by those of the holdout if there is one."""
        return [side.table for side in (self.out_of_fold, self.holdout) if side]

    def rule_lines(self) -> Iterator[str]:
        """The limits in words, and what they should cost."""
        yield self.model.decision.rule
        folded = self.out_of_fold.figures
        if self.expected and isinstance(folded, InspectionFigures):
            yield self.expected.sentence(folded)

    @property
    def further_warnings(self) -> list[str]:
        """Those that the plain answer does not already give."""
        said = (self.readiness.statement, *self.readiness.reasons) if self.readiness else ()
        return [warning for warning in self.warnings if warning not in said]
