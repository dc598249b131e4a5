"""Some scored examples, with all figures that follow from them."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from qcsvm.core.arrays import Indices
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.parts import Grouping
from qcsvm.evaluation.metrics.figures import Figures, InspectionFigures, figures_of
from qcsvm.evaluation.metrics.kinds import NamedKinds
from qcsvm.evaluation.metrics.localisation import Localisation, localisation_of
from qcsvm.evaluation.metrics.parts import Shots
from qcsvm.evaluation.metrics.probability import Reliability
from qcsvm.evaluation.metrics.scored import Scored
from qcsvm.evaluation.metrics.wording import confusion_lines, figure_lines
from qcsvm.model.model import Model


@dataclass(frozen=True)
class Assessment:
    scored: Scored
    shots: Shots
    figures: Figures
    localisation: Localisation | None
    reliability: Reliability | None
    kinds: NamedKinds | None

    @classmethod
    def of(cls, model: Model, dataset: Dataset, grouping: Grouping, scored: Scored) -> "Assessment":
        shots = shots_of(model.views, dataset, grouping, scored.rows)
        labels = [dataset.labels[row] for row in scored.rows]
        results = scored.outputs, scored.verdicts, scored.is_unusable
        figures = figures_of(dataset.targets, labels, *results, shots, model.decision.threshold)
        localisation = None
        if isinstance(dataset, PhotoDataset) and isinstance(figures, InspectionFigures):
            localisation = localisation_of(dataset, scored)
        is_defective = dataset.classes[scored.rows] == 1
        kinds = NamedKinds.of(labels, scored.kinds, is_defective)
        reliability, usable = None, ~scored.is_unusable
        if model.probability and usable.any():
            # Labelled sets are rich in defects, as the training data was, and unlike the line.
            probabilities = model.probability.probabilities(scored.scores[usable], False)
            reliability = Reliability.of(probabilities, is_defective[usable])
        return cls(scored, shots, figures, localisation, reliability, kinds)

    def lines(self, with_confusion: bool = True) -> list[str]:
        lines = figure_lines(self.figures, self.localisation, with_confusion)
        if self.kinds:
            lines += ["", *confusion_lines("label \\ kind", self.kinds.confusion)] * with_confusion
            lines.append(self.kinds.sentence)
        return lines

    def as_json(self) -> dict[str, Any]:
        further = {
            "localisation": self.localisation,
            "reliability": self.reliability,
            "kinds": self.kinds,
        }
        return asdict(self.figures) | {key: asdict(each) for key, each in further.items() if each}


def shots_of(views: tuple[str, ...], dataset: Dataset, grouping: Grouping, rows: Indices) -> Shots:
    """`views` are those that a part needs to pass."""
    if len(views) < 2:
        return Shots.of_one_view(grouping.parts[rows])
    numbers = np.array([views.index(dataset.views[row]) for row in rows], np.intp)
    return Shots(grouping.parts[rows], numbers, len(views))
