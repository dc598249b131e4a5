"""Examples of a data set, with what a model made of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector
from qcsvm.model.decision import scores_of
from qcsvm.model.defect_map import DefectMap
from qcsvm.model.guard.objection import Objection
from qcsvm.model.model import Judgement


@dataclass(frozen=True)
class Scored:
    rows: Indices  # rising
    outputs: Matrix
    verdicts: Array  # of text
    reasons: Sequence[str]
    is_unusable: Mask
    maps: Sequence[DefectMap | None]
    kinds: Sequence[str]
    objections: Sequence[Objection]

    @classmethod
    def of(cls, pieces: Sequence[tuple[Indices, Judgement]]) -> "Scored":
        rows = np.concatenate([rows for rows, _ in pieces])
        order = np.argsort(rows, kind="stable")
        verdicts = [verdict for _, each in pieces for verdict in each.verdicts]
        maps = [one for _, each in pieces for one in each.maps]
        kinds = [kind for _, each in pieces for kind in each.kinds]
        objections = [one for _, each in pieces for one in each.objections]
        return cls(
            rows[order],
            np.concatenate([each.outputs for _, each in pieces])[order],
            np.array([verdicts[place][0] for place in order]),
            [verdicts[place][1] for place in order],
            np.concatenate([each.is_unusable for _, each in pieces])[order],
            [maps[place] for place in order],
            [kinds[place] for place in order],
            [objections[place] for place in order],
        )

    @property
    def scores(self) -> Vector:
        return scores_of(self.outputs)
