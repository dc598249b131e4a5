"""The fitted kernel and linear models, which compute scores from feature vectors."""

from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Indices, Matrix, Vector, is_sparse
from qcsvm.core.distances import squared_norms
from qcsvm.core.examples import Examples
from qcsvm.core.learner import Predictor
from qcsvm.core.records import StoredMatrix, StoredVector
from qcsvm.core.rows import Rows
from qcsvm.svm.kernels.formulas import Kernel


def _weighted_sums(values: Matrix, weights: Matrix) -> Matrix:
    """Return `values @ weights.T`, with the same rounding for a row in a batch of any size."""
    # BLAS would be faster than einsum, but its order of summation depends on the batch.
    return values @ weights.T if is_sparse(values) else np.einsum("ij,kj->ik", values, weights)


class KernelExpansion(Predictor):
    """A fitted kernel model, f(x) = Σ cᵢ k(x, xᵢ) + bias, summed over the support vectors.

    This is the representer form, the paper's equation (2). The paper's SVM has a bias of zero.
    """

    kind = "kernel_expansion"
    kernel: Kernel
    vectors: Examples
    weights: StoredMatrix  # outputs × vectors
    bias: StoredVector

    @cached_property
    def norms(self) -> Vector:
        """The squared norm of each support vector, before scaling."""
        return squared_norms(self.vectors.rows.values)

    def outputs(self, rows: Rows) -> Matrix:
        row_norms = (
            squared_norms(rows.unscaled()) if self.kernel.needs_norms else np.zeros(len(rows))
        )
        distances = self.vectors.distances_from(rows)
        norms = self.norms if self.kernel.needs_norms else np.zeros(distances.shape[1])
        kernels = self.kernel.evaluate(distances, row_norms[:, None], norms, self.vectors.scale)
        return _weighted_sums(kernels, self.weights) + self.bias


class Linear(Predictor):
    """A fitted linear model, f(x) = wᵀx + bias."""

    kind = "linear"
    weights: StoredMatrix  # outputs × features
    bias: StoredVector

    @cached_property
    def _used(self) -> tuple[Indices, Matrix]:
        """The features that have a weight other than zero, and their weights."""
        columns = np.flatnonzero(self.weights.any(axis=0))
        return columns, self.weights.take(columns, axis=1)

    def outputs(self, rows: Rows) -> Matrix:
        columns, weights = self._used
        return _weighted_sums(rows.keep(columns).evaluated(), weights) + self.bias
