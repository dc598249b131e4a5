"""Some scored examples, with all figures that follow from them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, fixed_sample
from qcsvm.core.labels import distinct, label_key
from qcsvm.core.text import counted
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.parts import Grouping
from qcsvm.model.model import Model
from qcsvm.results.probability import Reliability
from qcsvm.results.rates import (
    Figures,
    InspectionFigures,
    figures_of,
    roc_auc,
)
from qcsvm.results.scores import Scored
from qcsvm.results.shots import Shots
from qcsvm.results.wording import confusion_lines, figure_lines

# As a share of the photo's width.
NEAR = 0.03
_PIXELS_SAMPLED = 4_000_000


@dataclass(frozen=True)
class Localisation:
    masked_photos: int  # defective, with a mask that marks something
    peak_on_defect: int
    peak_near_defect: int
    pixel_auc: float | None  # over those photos and the good ones

    @property
    def sentence(self) -> str:
        auc = "" if self.pixel_auc is None else f" Pixel AUC {self.pixel_auc:.3f}."
        return (
            f"Of {counted(self.masked_photos, 'photo')} with a mask, the map's peak lies on the "
            f"defect in {self.peak_on_defect:,}, and within {NEAR:.0%} of the photo's width from "
            f"it in {self.peak_near_defect:,}.{auc}"
        )


def localisation_of(dataset: PhotoDataset, scored: Scored) -> Localisation | None:
    records, sizes = dataset.catalogue.photos, dataset.photos.sizes
    mapped = [(row, x) for row, x in zip(scored.rows.tolist(), scored.maps, strict=True) if x]
    if not any(records[row].mask and dataset.classes[row] for row, _ in mapped):
        return None
    distances: list[float] = []
    scores: list[Array] = []
    marks: list[Array] = []
    picks: dict[int, Array] = {}
    for row, defect_map in mapped:
        width, height = size = sizes[row]
        if width * height not in picks:
            picks[width * height] = fixed_sample(width * height, _PIXELS_SAMPLED // len(mapped))
        picked = picks[width * height]
        marked = np.zeros(len(picked), bool)
        if dataset.classes[row]:
            mask = dataset.photos.mask(row)
            if mask is None or not mask.any():
                continue
            (x, y), (down, across) = defect_map.peak(size), np.nonzero(mask)
            distances.append(np.hypot(across - x, down - y).min() / width)
            marked = mask.ravel()[picked]
        marks.append(marked)
        scores.append(defect_map.over_photo(size).ravel()[picked])
    if not distances:
        return None
    return Localisation(
        len(distances),
        int((np.array(distances) == 0).sum()),
        int((np.array(distances) <= NEAR).sum()),
        roc_auc(np.concatenate(scores), np.concatenate(marks)),
    )


@dataclass(frozen=True)
class NamedKinds:
    """Over the defective examples that were caught."""

    count: int
    right: int
    confusion: dict[str, dict[str, int]]  # by label, and then by the kind that was named

    @classmethod
    def of(
        cls, labels: Sequence[str], kinds: Sequence[str], is_defective: Mask
    ) -> "NamedKinds | None":
        examples = zip(labels, kinds, is_defective.tolist(), strict=True)
        pairs = Counter((label, kind) for label, kind, counts in examples if kind and counts)
        if not pairs:
            return None
        found, named = (distinct(pair[side] for pair in pairs) for side in (0, 1))
        right = sum(n for (label, kind), n in pairs.items() if label_key(label) == label_key(kind))
        confusion = {label: {kind: pairs[label, kind] for kind in named} for label in found}
        return cls(pairs.total(), right, confusion)

    @property
    def sentence(self) -> str:
        return (
            f"The kind was right for {self.right:,} of the {self.count:,} defects that were caught."
        )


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
        notes = [self.localisation.sentence] if self.localisation else []
        lines = figure_lines(self.figures, with_confusion, notes)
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
