"""All that a finished run knows. The tables, the summary and the page are made from it."""

from dataclasses import dataclass
from typing import Any

from qcsvm.audit.findings import Finding
from qcsvm.base.arrays import Indices, Matrix
from qcsvm.data.dataset import Dataset
from qcsvm.metrics.figures import Figures, figures_of
from qcsvm.model.model import Model
from qcsvm.search.features import Features
from qcsvm.search.selection import Cell, Criterion


@dataclass(frozen=True)
class Scored:
    """Rows of the dataset, with what a model that never saw them made of them."""

    rows: Indices
    outputs: Matrix
    verdicts: list[tuple[str, str]]  # each with its reason

    def figures(self, dataset: Dataset, threshold: float) -> Figures:
        labels = [dataset.labels[row] for row in self.rows]
        verdicts = [verdict for verdict, _ in self.verdicts]
        return figures_of(dataset.targets, labels, self.outputs, verdicts, threshold)


@dataclass(frozen=True)
class RunResult:
    config_text: str
    dataset: Dataset
    features: Features  # of the chosen setting
    # The plain error first; the last one made the choice.
    criteria: list[Criterion]
    cells: list[Cell]
    chosen: Cell
    # For each pipeline, the time that its steps take on one example.
    feature_seconds: list[float]
    model: Model
    out_of_fold: Scored
    holdout: Scored | None
    findings: list[Finding]
    summary: dict[str, Any]

    def value(self, cell: Cell, criterion: Criterion) -> float:
        return float(criterion.costs(cell.outputs, self.features.folds.targets).mean())

    def seconds(self, cell: Cell) -> float | None:
        """From an example in memory to its score."""
        own = cell.seconds_a_row
        return own and own + self.feature_seconds[cell.setting.features]
