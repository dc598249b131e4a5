"""Least squares: the centred design matrix, the ridge solver, and the duality gap."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import DenseOrSparse, Indices, Matrix, Vector, dense, is_sparse
from qcsvm.svm.certificate import LinearSolution, relative_gap
from qcsvm.svm.kernels.gram import Gram

# With up to this many columns, all of XᵀX is computed once and kept.
_MOST_COLUMNS_FOR_WHOLE_GRAM = 2500
# Ridge regression factorises a matrix of up to this many rows, and iterates on larger problems.
MOST_TO_FACTORISE = 5000


class Design(ABC):
    """The matrix X of a least-squares problem, with its columns centred to take out the bias."""

    # This holds the mean that each column had before it was centred.
    means: Vector

    @abstractmethod
    def times(self, weights: Vector) -> Vector:
        """Return X·w, the centred prediction for each row."""

    @abstractmethod
    def correlations(self, residual: Vector) -> Vector:
        """Return Xᵀr, the product of each column with a residual r that sums to zero."""

    @abstractmethod
    def gram(self, columns: Indices) -> Matrix:
        """Return the part of XᵀX at some columns."""


class FeatureDesign(Design):
    """A design matrix of features. Sparse ones are centred implicitly, and so stay sparse."""

    def __init__(self, values: DenseOrSparse) -> None:
        """Wrap a matrix of the shape (rows, features). A dense one is centred in place."""
        self.means = np.asarray(values.mean(axis=0)).ravel()
        self._unsubtracted_means = self.means if is_sparse(values) else np.zeros_like(self.means)
        if not is_sparse(values):
            values -= self.means
        self.values = values

    def times(self, weights: Vector) -> Vector:
        return self.values @ weights - self._unsubtracted_means @ weights

    def correlations(self, residual: Vector) -> Vector:
        return self.values.T @ residual

    def _gram_of(self, columns: Indices | slice) -> Matrix:
        part = self.values if isinstance(columns, slice) else self.values[:, columns]
        left = self._unsubtracted_means[columns]
        return dense(part.T @ part) - part.shape[0] * np.outer(left, left)

    @cached_property
    def _whole_gram(self) -> Matrix:
        return self._gram_of(slice(None))

    def gram(self, columns: Indices) -> Matrix:
        if len(self.means) > _MOST_COLUMNS_FOR_WHOLE_GRAM:
            return self._gram_of(columns)
        return self._whole_gram[columns].take(columns, axis=1)

    def row_gram(self) -> Matrix:
        """Return XXᵀ, the inner products among the centred rows."""
        products = dense(self.values @ self.values.T)
        products -= products.mean(axis=0)
        return products - products.mean(axis=1, keepdims=True)


class KernelDesign(Design):
    """A design matrix whose features are the columns of a Gram matrix."""

    def __init__(self, gram: Gram) -> None:
        self._gram = gram
        self.means = gram.apply(np.full(gram.size, 1 / gram.size))

    def times(self, weights: Vector) -> Vector:
        values = self._gram.apply(weights)
        return values - values.mean()

    def correlations(self, residual: Vector) -> Vector:
        return self._gram.apply(residual) - self.means * residual.sum()

    def gram(self, columns: Indices) -> Matrix:
        part = self._gram.rows(columns)[:, : self._gram.size] - self.means[columns, None]
        return part @ part.T


def shifted_solver(matrix: Matrix) -> Callable[[Vector, float], Vector]:
    """Return a function of b and λ that solves (matrix + λI)x = b, by one eigendecomposition."""
    values, vectors = np.linalg.eigh(matrix)
    values = values.clip(0)
    return lambda right, shift: vectors @ (right @ vectors / (values + shift))


def ridge_path(
    design: FeatureDesign, targets: Matrix, penalties: Iterable[float]
) -> Iterator[list[LinearSolution]]:
    """Yield, for each λ, the ridge regression's solution for each column of the targets."""
    solve = _solver(design)
    for penalty in penalties:
        yield [
            certify_squares(design, column, solve(column - column.mean(), penalty), 0, penalty)[0]
            for column in targets.T
        ]


def _solver(design: FeatureDesign) -> Callable[[Vector, float], Vector]:
    """Return a function of centred targets and λ that gives the ridge regression's weights."""
    count, width = design.values.shape
    if width <= min(count, MOST_TO_FACTORISE):
        primal = shifted_solver(design.gram(np.arange(width)))
        return lambda y, penalty: primal(design.correlations(y), penalty)
    if count <= MOST_TO_FACTORISE:
        dual = shifted_solver(design.row_gram())
        return lambda y, penalty: design.correlations(_centred(dual(y, penalty)))

    from scipy.sparse.linalg import LinearOperator, lsqr

    operator = LinearOperator(
        (count, width), design.times, lambda r: design.correlations(_centred(r)), dtype=np.float64
    )
    return lambda y, penalty: lsqr(operator, y, penalty**0.5, 1e-10, 1e-10, iter_lim=5000)[0]


def _centred(values: Vector) -> Vector:
    return values - values.mean()


def certify_squares(
    design: Design, targets: Vector, weights: Vector, l1: float, l2: float
) -> tuple[LinearSolution, float, Vector]:
    """Compute the duality gap of weights for ½‖y − Xw − b‖² + l1·‖w‖₁ + ½·l2·‖w‖².

    Returns the solution with its gap, its objective, and each column's product with the residual.
    """
    centred = targets - targets.mean()
    residual = centred - design.times(weights)
    residual_correlations = design.correlations(residual)
    primal = (residual @ residual + l2 * weights @ weights) / 2 + l1 * np.abs(weights).sum()
    if l2 > 0:
        excess = np.maximum(np.abs(residual_correlations) - l1, 0)
        dual = centred @ residual - (residual @ residual + excess @ excess / l2) / 2
    else:
        point = residual * l1 / max(l1, np.abs(residual_correlations).max())
        dual = centred @ point - point @ point / 2
    bias = float(targets.mean() - design.means @ weights)
    return LinearSolution(weights, bias, relative_gap(primal, dual)), primal, residual_correlations
