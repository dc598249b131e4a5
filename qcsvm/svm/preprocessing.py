"""The paper's global scaling."""

from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Matrix, Vector
from qcsvm.core.errors import ConfigError
from qcsvm.core.records import NotNegative, Positive, StoredIntegers, StoredVector
from qcsvm.core.rows import Rows, column_moments
from qcsvm.core.steps import ColumnStep, NoFeaturesError, Transform

# Stands for infinity, where a column is constant within each class and differs between them.
_PERFECT = 1e12


def root_mean_squared_norm(rows: Rows) -> float:
    mean, variance = column_moments(rows)
    return rows.scale * float(np.sqrt((variance + mean**2).sum()))


class Scaling(Transform):
    kind = "norm_scale"
    norm: Positive

    def apply(self, rows: Rows) -> Rows:
        return replace(rows, scale=rows.scale / self.norm)


class NormScale(ColumnStep):
    """Divide everything by one number: the root of the rows' mean squared norm."""

    name = "norm_scale"

    def fit(self, rows: Rows, targets: Matrix) -> Scaling:
        norm = root_mean_squared_norm(rows)
        if norm == 0:
            raise NoFeaturesError("norm_scale cannot scale the data: every value is 0.")
        return Scaling(norm=norm)


def fisher_scores(rows: Rows, targets: Matrix) -> Vector:
    """(m₊ − m₋)² / (s₊² + s₋²) for each column; with several classes, the best against the rest."""
    best = np.zeros(rows.width)
    for signs in targets.T:
        if signs.min() == signs.max():
            continue
        mean, variance = column_moments(rows.take(np.flatnonzero(signs > 0)))
        other_mean, other_variance = column_moments(rows.take(np.flatnonzero(signs < 0)))
        apart, spread = (mean - other_mean) ** 2, variance + other_variance
        separates = _PERFECT * (apart > (1e-12 * mean) ** 2)
        best = np.maximum(best, np.divide(apart, spread, out=separates, where=spread > 0))
    return np.minimum(best, _PERFECT)


class Selection(Transform):
    kind = "fisher"
    columns: StoredIntegers
    scores: StoredVector

    def apply(self, rows: Rows) -> Rows:
        return rows.keep(self.columns)


class Fisher(ColumnStep):
    """Keep the columns that tell the classes apart on their own."""

    name = "fisher"
    threshold: NotNegative = 0.1
    """The least Fisher score of a column that is kept."""

    def fit(self, rows: Rows, targets: Matrix) -> Selection:
        if (np.abs(targets) != 1).any():
            raise ConfigError("The fisher step needs classes. Remove it for regression.")
        scores = fisher_scores(rows, targets)
        columns = np.flatnonzero(scores >= self.threshold)
        if not len(columns):
            raise NoFeaturesError(
                f"No {'pixel' if rows.picture else 'column'} reaches the Fisher threshold of "
                f"{self.threshold:g}; the best score is {scores.max():.3g}.\nSet fisher.threshold "
                f"below that, such as {scores.max() / 4:.1g}, or remove the fisher step."
            )
        return Selection(columns=columns, scores=scores)
