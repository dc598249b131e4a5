"""All that a finished run knows. The tables, the summary and the page are made from it."""

from collections.abc import Iterator
from dataclasses import dataclass

from qcsvm.core.arrays import Indices
from qcsvm.data.dataset import Dataset
from qcsvm.evaluation.audit.findings import Finding
from qcsvm.evaluation.metrics.assessment import Assessment
from qcsvm.evaluation.metrics.figures import InspectionFigures
from qcsvm.evaluation.metrics.readiness import Readiness
from qcsvm.learners.base import Fit, Learner
from qcsvm.model.branch import branch_name
from qcsvm.model.model import Model
from qcsvm.training.config.config import Config
from qcsvm.training.results.decision import FittedDecision
from qcsvm.training.results.learning_curve import LearningCurve
from qcsvm.training.results.partition import Partition
from qcsvm.training.results.planted_defects import PlantedDefect
from qcsvm.training.search.features import Features
from qcsvm.training.search.selection import Criterion, CrossValidationResult, Rule
from qcsvm.training.search.unseen_kinds import KindScores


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
    features: Features  # of the chosen setting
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
    def newer_rows(self) -> Indices:
        is_newer = self.features.folds.is_newer
        return self.rows[:0] if is_newer is None else self.rows[is_newer]

    @property
    def has_one_class(self) -> bool:
        targets = self.features.folds.targets
        return bool((targets == targets[0]).all())

    def value(self, cv_result: CrossValidationResult, criterion: Criterion) -> float:
        folds, outputs = self.features.folds, cv_result.outputs - cv_result.setting.learner.boundary
        return float(criterion.costs(outputs, folds.targets, folds.parts).mean())

    def seconds(self, cv_result: CrossValidationResult) -> float | None:
        """From an example in memory to its score."""
        own = cv_result.seconds_a_row
        return own and own + self.feature_seconds[cv_result.setting.features]


@dataclass(frozen=True)
class RunResult:
    config: Config
    dataset: Dataset
    partition: Partition
    searches: list[BranchSearch]  # one for each branch of the model
    model: Model
    out_of_fold: Assessment
    holdout: Assessment | None
    findings: list[Finding]
    readiness: Readiness | None
    warnings: list[str]
    decision: FittedDecision
    planted_defects: list[PlantedDefect]

    def rule_lines(self) -> Iterator[str]:
        """The limits in words, and what they should cost."""
        yield self.model.decision.rule
        folded = self.out_of_fold.figures
        if self.decision.expected and isinstance(folded, InspectionFigures):
            yield self.decision.expected.sentence(folded)

    @property
    def further_warnings(self) -> list[str]:
        """Those that the plain answer does not already give."""
        said = (self.readiness.statement, *self.readiness.reasons) if self.readiness else ()
        return [warning for warning in self.warnings if warning not in said]
