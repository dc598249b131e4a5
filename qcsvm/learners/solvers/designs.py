"""The matrix X of a least-squares problem, with its columns centred to take out the bias."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import DenseOrSparse, Indices, Matrix, Vector, dense, is_sparse
from qcsvm.core.kernels.gram import Gram

_NARROW = 2500


class Design(ABC):
    # The columns' means before centring; one for each column.
    means: Vector

    @abstractmethod
    def times(self, weights: Vector) -> Vector:
        """Xw"""

    @abstractmethod
    def correlations(self, residual: Vector) -> Vector:
        """Xᵀr, for an r that sums to zero."""

    @abstractmethod
    def gram(self, columns: Indices) -> Matrix:
        """Those rows and columns of XᵀX."""


class FeatureDesign(Design):
    """Sparse features are centred only in the formulas, so that they stay sparse."""

    def __init__(self, values: DenseOrSparse) -> None:
        """Takes ownership of `values`."""
        self.means = np.asarray(values.mean(axis=0)).ravel()
        self._left = self.means if is_sparse(values) else np.zeros_like(self.means)
        if not is_sparse(values):
            values -= self.means
        self.values = values

    def times(self, weights: Vector) -> Vector:
        return self.values @ weights - self._left @ weights

    def correlations(self, residual: Vector) -> Vector:
        return self.values.T @ residual

    def _gram_of(self, columns: Indices | slice) -> Matrix:
        part = self.values if isinstance(columns, slice) else self.values[:, columns]
        left = self._left[columns]
        return dense(part.T @ part) - part.shape[0] * np.outer(left, left)

    @cached_property
    def _whole_gram(self) -> Matrix:
        return self._gram_of(slice(None))

    def gram(self, columns: Indices) -> Matrix:
        if len(self.means) > _NARROW:
            return self._gram_of(columns)
        return self._whole_gram[columns].take(columns, axis=1)

    def row_gram(self) -> Matrix:
        """XXᵀ"""
        products = dense(self.values @ self.values.T)
        products -= products.mean(axis=0)
        return products - products.mean(axis=1, keepdims=True)


class KernelDesign(Design):
    """The columns of a Gram matrix as features."""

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
