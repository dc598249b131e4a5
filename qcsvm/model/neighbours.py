"""Prediction from the nearest training rows."""

import numpy as np

from qcsvm.core.arrays import Array, Indices, Matrix
from qcsvm.core.records import Count, StoredMatrix
from qcsvm.core.rows import Rows
from qcsvm.model.predictor import Examples, Predictor


def nearest(distances: Array, count: int) -> tuple[Indices, Matrix]:
    """The nearest columns of each row and their distances. Among equals, the first is nearer."""
    count = min(count, distances.shape[1])
    furthest = np.partition(distances, count - 1, axis=1)[:, count - 1]
    order = np.empty((len(distances), count), np.intp)
    for place, (row, limit) in enumerate(zip(distances, furthest, strict=True)):
        near = np.flatnonzero(~(row > limit))
        order[place] = near[np.argsort(row[near], kind="stable")[:count]]
    return order, np.take_along_axis(distances, order, axis=1).astype(np.float64)


def inverse_weights(squared_distances: Matrix) -> Matrix:
    """1/distance², relative to the nearest of each row. An exact match takes all the weight."""
    floored = squared_distances.clip(1e-200)
    return floored.min(axis=-1, keepdims=True) / floored


def vote(targets: Matrix, order: Indices, distances: Matrix, weighted: bool) -> Matrix:
    weights = inverse_weights(distances) if weighted else np.ones_like(distances)
    return np.einsum("ik,ikw->iw", weights, targets[order]) / weights.sum(axis=1, keepdims=True)


class Neighbours(Predictor):
    kind = "neighbours"
    examples: Examples
    targets: StoredMatrix
    k: Count
    weighted: bool

    def outputs(self, rows: Rows) -> Matrix:
        order, distances = nearest(self.examples.distances_from(rows), self.k)
        return vote(self.targets, order, distances, self.weighted)
