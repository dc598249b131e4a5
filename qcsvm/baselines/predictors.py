"""Fitted models that predict from stored training rows: by neighbours, or by sparse codes."""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from qcsvm.baselines.solvers.pursuit import Code, Dictionary
from qcsvm.core.arrays import Array, Indices, Matrix, Vector, dense
from qcsvm.core.examples import Examples
from qcsvm.core.learner import Predictor
from qcsvm.core.records import Count, NotNegative, StoredMatrix
from qcsvm.core.rows import Rows, column_moments


def nearest(distances: Array, count: int) -> tuple[Indices, Matrix]:
    """Return the positions and the values of the `count` smallest distances in each row.

    Both have the shape (rows, count), nearest first. Of equal distances, the earlier comes first.
    """
    count = min(count, distances.shape[1])
    furthest = np.partition(distances, count - 1, axis=1)[:, count - 1]
    order = np.empty((len(distances), count), np.intp)
    for place, (row, limit) in enumerate(zip(distances, furthest, strict=True)):
        near = np.flatnonzero(~(row > limit))
        order[place] = near[np.argsort(row[near], kind="stable")[:count]]
    return order, np.take_along_axis(distances, order, axis=1).astype(np.float64)


def inverse_weights(squared_distances: Matrix) -> Matrix:
    """Return weights of 1/distance², scaled so that the nearest in each row has weight 1.

    An exact match takes all of the weight.
    """
    floored = squared_distances.clip(1e-200)
    return floored.min(axis=-1, keepdims=True) / floored


def vote(targets: Matrix, order: Indices, distances: Matrix, weighted: bool) -> Matrix:
    """Return the mean target of each row's neighbours, optionally weighted by 1/distance².

    `order` and `distances` are the neighbours' positions and squared distances, as (rows, k).
    """
    weights = inverse_weights(distances) if weighted else np.ones_like(distances)
    return np.einsum("ik,ikw->iw", weights, targets[order]) / weights.sum(axis=1, keepdims=True)


class Neighbours(Predictor):
    """A fitted k-nearest-neighbours model: the training rows with their targets."""

    kind = "neighbours"
    examples: Examples
    targets: StoredMatrix
    k: Count
    weighted: bool

    def outputs(self, rows: Rows) -> Matrix:
        order, distances = nearest(self.examples.distances_from(rows), self.k)
        return vote(self.targets, order, distances, self.weighted)


Epsilon = Annotated[float, Field(ge=0, lt=1)]
Order = Literal["constant", "linear", "quadratic"]


class Coded(Predictor):
    """A model that writes a row as a sparse sum of training rows, and predicts from that sum."""

    examples: Examples
    targets: StoredMatrix
    epsilon: Epsilon

    @cached_property
    def dictionary(self) -> Dictionary:
        return Dictionary(self.examples.rows.evaluated())

    @abstractmethod
    def output(self, row: Rows, code: Code, dictionary: Dictionary) -> Vector:
        """Return the scores of a single row, one for each target column, from its sparse code."""

    def from_codes(self, rows: Rows, codes: list[Code], dictionary: Dictionary) -> Matrix:
        """Return scores as (rows, outputs), from sparse codes that are already computed."""
        outputs = np.empty((len(rows), self.targets.shape[1]))
        for place, code in enumerate(codes):
            outputs[place] = self.output(rows.take(slice(place, place + 1)), code, dictionary)
        return outputs

    def outputs(self, rows: Rows) -> Matrix:
        codes = list(self.dictionary.codes(rows.evaluated(), self.epsilon))
        return self.from_codes(rows, codes, self.dictionary)


class SparseRepresentation(Coded):
    """A fitted sparse representation classifier (Wright et al., 2009).

    The class wins whose training rows, with their weights in the sparse code, reconstruct the row
    with the smallest residual.
    """

    kind = "sparse_representation"

    def output(self, row: Rows, code: Code, dictionary: Dictionary) -> Vector:
        signs = self.targets[code.atoms].T
        is_binary = len(signs) == 1
        parts = (np.vstack([-signs, signs]) > 0 if is_binary else signs > 0) * code.values
        gram = dictionary.gram[np.ix_(code.atoms, code.atoms)]
        squared = 1 - 2 * parts @ code.correlations + ((parts @ gram) * parts).sum(axis=1)
        closeness = -np.sqrt(squared.clip(0))
        return np.diff(closeness) if is_binary else closeness


class LocalRegression(Coded):
    """A fitted SPARROW regression (Noorzad and Sturm, 2012).

    For each row, it fits a polynomial to the training rows that the row's sparse code uses.
    """

    kind = "local_regression"
    order: Order
    ridge: NotNegative

    @cached_property
    def _inverse_variances(self) -> Vector:
        variances = column_moments(self.examples.rows)[1] * self.examples.scale**2
        return np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)

    def output(self, row: Rows, code: Code, dictionary: Dictionary) -> Vector:
        if not len(code.atoms):
            return self.targets.mean(axis=0)
        offsets = dense(self.examples.rows.take(code.atoms).evaluated()) - dense(row.evaluated())
        weights = inverse_weights(offsets**2 @ self._inverse_variances)
        weights *= np.abs(code.values) / dictionary.norms[code.atoms]
        shares, targets = weights / weights.sum(), self.targets[code.atoms]
        level = shares @ targets
        if self.order == "constant":
            return level
        # Only inner products of the Taylor terms are used, so the d² quadratic ones are not formed.
        products = offsets @ offsets.T
        if self.order == "quadratic":
            products += (products**2 + offsets**2 @ (offsets**2).T) / 2
        # Centring takes out the constant term, which the ridge must not pull towards zero.
        centring = np.sqrt(weights)[:, None] * (np.eye(len(weights)) - shares)
        values, vectors = np.linalg.eigh(centring @ products @ centring.T)
        is_real = values > 1e-12 * weights @ products.diagonal()
        basis = centring.T @ vectors[:, is_real]
        dual = basis @ (basis.T @ targets / (values[is_real, None] + self.ridge))
        return level - shares @ products @ dual
