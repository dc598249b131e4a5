"""The paper's global scaling."""

from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Matrix
from qcsvm.core.records import Positive
from qcsvm.core.rows import Rows
from qcsvm.features.base import NoFeaturesError, Stage, Step, Transform
from qcsvm.features.moments import column_moments


def root_mean_squared_norm(rows: Rows) -> float:
    mean, variance = column_moments(rows)
    return rows.scale * float(np.sqrt((variance + mean**2).sum()))


class Scaling(Transform):
    kind = "norm_scale"
    norm: Positive

    def apply(self, rows: Rows) -> Rows:
        return replace(rows, scale=rows.scale / self.norm)


class NormScale(Step):
    """Divide everything by one number: the root of the rows' mean squared norm."""

    name = "norm_scale"
    stage = Stage.COLUMN

    def fit(self, rows: Rows, targets: Matrix) -> Scaling:
        norm = root_mean_squared_norm(rows)
        if norm == 0:
            raise NoFeaturesError("norm_scale cannot scale the data: every value is 0.")
        return Scaling(norm=norm)
