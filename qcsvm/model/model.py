"""All that prediction needs, from decoding to threshold."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from qcsvm.base.arrays import Matrix, slices
from qcsvm.base.records import Stored, StoredIntegers
from qcsvm.data.images import Decoding
from qcsvm.data.labels import GOOD, Targets
from qcsvm.data.rows import Rows
from qcsvm.data.tables import Columns
from qcsvm.features.base import Transform, apply_all
from qcsvm.features.crop import Region
from qcsvm.model.decision import ERROR, REVIEW, Decision
from qcsvm.model.guard.guard import Guard, Likeness
from qcsvm.model.predictor import Predictor

_TABLE_ROWS_A_BATCH = 256


def leading_crops(transforms: Iterable[Transform]) -> list[Transform]:
    """The guard looks through these, so that nothing outside the region of interest alarms it."""
    return list(takewhile(lambda transform: isinstance(transform, Region), transforms))


@dataclass(frozen=True)
class Judgement:
    outputs: Matrix
    verdicts: list[tuple[str, str]]  # each with its reason
    likeness: Likeness | None


class Model(Stored):
    kind = "model"
    reader: Decoding | Columns
    transforms: tuple[Transform, ...]
    predictor: Predictor
    targets: Targets
    decision: Decision
    guard: Guard | None
    review_unlike: bool
    # The digests of the training photos, by which evaluation knows them again.
    training_digests: StoredIntegers

    def outputs(self, rows: Rows) -> Matrix:
        if isinstance(self.reader, Columns):
            parts = [
                self.predictor.outputs(apply_all(self.transforms, rows.take(part)))
                for part in slices(len(rows), _TABLE_ROWS_A_BATCH)
            ]
            return np.concatenate(parts)
        features = apply_all(self.transforms, rows)
        # BLAS rounds floats by the size of the batch, and a photo must have one score.
        step = len(rows) if features.values.dtype == np.uint8 else 1
        return np.concatenate(
            [self.predictor.outputs(features.take(p)) for p in slices(len(rows), step)]
        )

    def judge(self, rows: Rows) -> Judgement:
        with np.errstate(all="ignore"):
            outputs = self.outputs(rows)
        verdicts = self.decision.verdicts(self.targets, outputs)
        if self.guard is None:
            return Judgement(outputs, verdicts, None)
        would_pass = np.array([verdict == GOOD for verdict, _ in verdicts])
        pictures = apply_all(leading_crops(self.transforms), rows).pictures()
        likeness = self.guard.assess(pictures, would_pass)
        for row, reason in enumerate(likeness.reasons):
            if reason and self.review_unlike and verdicts[row][0] != ERROR:
                verdicts[row] = REVIEW, reason
        return Judgement(outputs, verdicts, likeness)

    def blank(self) -> Rows:
        """One row of zeros, of the shape that the model reads."""
        if isinstance(self.reader, Columns):
            return Rows(np.zeros((1, self.reader.width)))
        assert self.reader.size is not None
        width, height = self.reader.size
        return Rows.of_pictures(
            np.zeros((1, height, width, 3 if self.reader.colour else 1), np.uint8)
        )
