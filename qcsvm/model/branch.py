"""One view or region of a model: its steps, its predictor and its guard."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcsvm.core.arrays import Array, Matrix, slices
from qcsvm.core.records import Positive, Stored
from qcsvm.core.rows import Rows
from qcsvm.data.images import Decoding, Size
from qcsvm.data.tables import Columns
from qcsvm.features.base import Transform, apply_all
from qcsvm.features.regions import cropped_area, leading_crops
from qcsvm.model.defect_map import DefectMap
from qcsvm.model.guard.guard import Guard, GuardResult
from qcsvm.model.kinds import KindClassifier, descriptions
from qcsvm.model.predictor import Predictor

_TABLE_ROWS_A_BATCH = 256
_SIZE_OF_A_TRIAL = 64, 64


@dataclass(frozen=True)
class BranchResult:
    """On the scale that all branches of a model share."""

    outputs: Matrix
    maps: tuple[DefectMap, ...] | None = None  # each with its area in the whole photo
    kinds: Sequence[str] | None = None  # empty where none was named


class Branch(Stored):
    kind = "branch"
    view: str = ""
    region: str = ""
    reader: Decoding | Columns
    transforms: tuple[Transform, ...]
    predictor: Predictor
    guard: Guard | None
    # The size at which the guard sees the region; None for the region as it is.
    guard_size: Size | None = None
    # The score is the predictor's output less the centre, over the spread.
    centre: float = 0.0
    spread: Positive = 1.0
    kind_classifier: KindClassifier | None = None

    @property
    def name(self) -> str:
        return branch_name(self.view, self.region)

    def judge(self, rows: Rows, named_from: float = np.inf) -> BranchResult:
        """A kind is named only from that score upwards, since most parts have no defect."""
        outputs: list[Matrix] = []
        maps: list[DefectMap] = []
        kinds: list[str] = []
        with np.errstate(all="ignore"):
            for features in self._batches(rows):
                prediction = self.predictor.predict(features)
                outputs.append(self.rescaled(prediction.outputs))
                maps += prediction.maps or ()
                if self.kind_classifier:
                    described = descriptions(features, prediction.maps)
                    kinds += self.kind_classifier.kinds_of(
                        described, outputs[-1][:, 0] >= named_from
                    )
        placed = None
        if maps and rows.picture:
            placed = tuple(self.placed(each, (rows.picture[1], rows.picture[0])) for each in maps)
        return BranchResult(np.concatenate(outputs), placed, kinds or None)

    def _batches(self, rows: Rows) -> Iterator[Rows]:
        """The features, in the batches that the predictor takes."""
        if rows.picture is None:
            parts = slices(len(rows), _TABLE_ROWS_A_BATCH)
            return (apply_all(self.transforms, rows.take(part)) for part in parts)
        features = apply_all(self.transforms, rows)
        # BLAS rounds floats by the size of the batch, and a photo must have one score.
        is_exact = isinstance(features, Rows) and features.values.dtype == np.uint8
        return map(features.take, slices(len(rows), len(rows) if is_exact else 1))

    def rescaled(self, outputs: Array) -> Array:
        return (outputs - self.centre) / self.spread

    def placed(self, own: DefectMap, size: tuple[int, int]) -> DefectMap:
        """A predictor's map on the shared scale, and within a photo of this size."""
        return replace(
            own, scores=self.rescaled(own.scores), area=cropped_area(self.transforms, size)
        )

    def region_of(self, rows: Rows) -> Array:
        """The pictures within the leading crops."""
        return apply_all(leading_crops(self.transforms), rows).pictures()

    def guard_result(self, rows: Rows) -> GuardResult | None:
        return self.guard.assess(self.region_of(rows), self.guard_size) if self.guard else None

    def blank(self) -> Rows:
        """One row of zeros, of a shape that the branch reads."""
        if isinstance(self.reader, Columns):
            return Rows(np.zeros((1, self.reader.width)))
        width, height = self.reader.size or _SIZE_OF_A_TRIAL
        channels = 3 if self.reader.colour else 1
        return Rows.of_pictures(np.zeros((1, height, width, channels), np.uint8))


def branch_name(view: str, region: str) -> str:
    """As a message names it; empty where a model has neither views nor regions."""
    return ", ".join(f"{what} {x}" for what, x in (("view", view), ("region", region)) if x)
