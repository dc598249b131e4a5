"""Some scored examples, with all figures that follow from them."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from qcsvm.base.arrays import Indices
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.parts import Grouping
from qcsvm.metrics.figures import Figures, InspectionFigures, figures_of
from qcsvm.metrics.localisation import Localisation, localisation_of
from qcsvm.metrics.parts import Shots
from qcsvm.metrics.scored import Scored
from qcsvm.model.model import Model


@dataclass(frozen=True)
class Assessment:
    scored: Scored
    shots: Shots
    figures: Figures
    localisation: Localisation | None

    @classmethod
    def of(cls, model: Model, dataset: Dataset, grouping: Grouping, scored: Scored) -> "Assessment":
        shots = shots_of(model.views, dataset, grouping, scored.rows)
        labels = [dataset.labels[row] for row in scored.rows]
        results = scored.outputs, scored.verdicts, scored.is_unusable
        figures = figures_of(dataset.targets, labels, *results, shots, model.decision.threshold)
        localisation = None
        if isinstance(dataset, PhotoDataset) and isinstance(figures, InspectionFigures):
            localisation = localisation_of(dataset, scored)
        return cls(scored, shots, figures, localisation)

    def as_json(self) -> dict[str, Any]:
        found = {"localisation": asdict(self.localisation)} if self.localisation else {}
        return asdict(self.figures) | found


def shots_of(views: tuple[str, ...], dataset: Dataset, grouping: Grouping, rows: Indices) -> Shots:
    """`views` are those that a part needs to pass."""
    if len(views) < 2:
        return Shots.of_one_view(grouping.parts[rows])
    numbers = np.array([views.index(dataset.views[row]) for row in rows], np.intp)
    return Shots(grouping.parts[rows], numbers, len(views))
