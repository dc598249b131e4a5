"""The preprocessing of section 4.2 of the paper: one global scale, and a ranking of pixels."""

from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Matrix, Vector
from qcsvm.core.errors import ConfigError
from qcsvm.core.records import NotNegative, Positive, StoredIntegers, StoredVector
from qcsvm.core.rows import Rows, column_moments
from qcsvm.core.steps import ColumnStep, NoFeaturesError, Transform

# A column that is constant within each class, and differs between them, gets this finite score.
_PERFECT_SCORE = 1e12


def root_mean_squared_norm(rows: Rows) -> float:
    """Return (1/n · Σ ‖mₜ‖²)^½ over the n rows mₜ, by which section 4.2 divides every photo."""
    mean, variance = column_moments(rows)
    return rows.scale * float(np.sqrt((variance + mean**2).sum()))


class Scaling(Transform):
    """The fitted step `norm_scale`, which divides every feature by one stored number."""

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
    """Return each column's Fisher score, which says how well it alone separates the classes.

    This is Sᵢ = (μᵢ(D⁺) − μᵢ(D⁻))² / (σᵢ²(D⁺) + σᵢ²(D⁻)) of section 4.2, from the mean and the
    variance within each class. With more than two classes, it is the highest score of any class
    against the rest.
    """
    best = np.zeros(rows.width)
    for signs in targets.T:
        if signs.min() == signs.max():
            continue
        mean, variance = column_moments(rows.take(np.flatnonzero(signs > 0)))
        other_mean, other_variance = column_moments(rows.take(np.flatnonzero(signs < 0)))
        between = (mean - other_mean) ** 2
        within = variance + other_variance
        if_constant = np.where(between > (1e-12 * mean) ** 2, _PERFECT_SCORE, 0.0)
        best = np.maximum(best, np.divide(between, within, out=if_constant, where=within > 0))
    return np.minimum(best, _PERFECT_SCORE)


class Selection(Transform):
    """The fitted step `fisher`: the columns that it keeps, and the scores of all columns."""

    kind = "fisher"
    columns: StoredIntegers
    scores: StoredVector

    def apply(self, rows: Rows) -> Rows:
        return rows.keep(self.columns)


class Fisher(ColumnStep):
    """Keep the columns whose Fisher score shows that they separate the classes on their own."""

    name = "fisher"
    threshold: NotNegative = 0.1
    """The lowest Fisher score of a column that is kept. The paper uses 0.1."""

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
