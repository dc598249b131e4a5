"""Basis pursuit and its de-noising form: min ‖a‖₁ subject to ‖z − Da‖ ≤ ε‖z‖.

The atoms of D are examples scaled to norm 1. Where no a meets the bound, the result is the
least-squares a of the smallest ℓ1 norm.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import DenseOrSparse, Indices, Vector, dense, slices
from qcsvm.core.distances import squared_norms
from qcsvm.svm.certificate import relative_gap


@dataclass(frozen=True)
class Code:
    """A sparse code: a row z, scaled to norm 1, as a weighted sum of a few training rows."""

    atoms: Indices  # the positions of the training rows that are used
    values: Vector  # their weights
    correlations: Vector  # their inner products with z, after scaling them to norm 1
    gap: float  # the relative duality gap


class Dictionary:
    """The training rows scaled to norm 1, called atoms, from which sparse codes are built."""

    def __init__(self, examples: DenseOrSparse) -> None:
        self._examples = examples
        # A row of zeros stays one, and is never used.
        self.norms = np.sqrt(squared_norms(examples)).clip(1e-150)
        self.gram = np.ascontiguousarray(dense(examples @ examples.T))
        self.gram /= self.norms
        self.gram /= self.norms[:, None]

    def codes(self, rows: DenseOrSparse, epsilon: float) -> Iterator[Code]:
        """Yield each row's sparse code, which leaves a residual of `epsilon` times its norm."""
        from qcsvm.baselines.solvers.homotopy import homotopy

        gain = 1 - epsilon**2 if epsilon else np.inf
        for part in slices(rows.shape[0], 256):
            norms = np.sqrt(squared_norms(rows[part])).clip(1e-150)
            products = dense(rows[part] @ self._examples.T) / self.norms / norms[:, None]
            for correlations in np.ascontiguousarray(products):
                path = homotopy(self.gram, correlations, 0.0, gain, min(self._examples.shape))
                atoms = np.flatnonzero(path[0])
                gap = self._gap(correlations, *path) if len(atoms) else 0.0
                yield Code(atoms, path[0][atoms], correlations[atoms], gap)

    def _gap(self, correlations: Vector, code: Vector, derivative: Vector, weight: float) -> float:
        """Return a code's duality gap in the lasso at λ = `weight`, or at 0 in basis pursuit."""
        atoms = np.flatnonzero((code != 0) | (derivative != 0))
        size = np.abs(code).sum()
        residual_correlations = correlations - code[atoms] @ self.gram[atoms]
        if weight == 0:
            dual = correlations @ derivative / np.abs(derivative[atoms] @ self.gram[atoms]).max()
            return max(relative_gap(size, dual), float(np.abs(residual_correlations).max()))
        agreement = 1 - correlations @ code
        residual = agreement - residual_correlations @ code
        shrink = min(1.0, weight / np.abs(residual_correlations).max())
        primal = residual / 2 + weight * size
        return relative_gap(primal, shrink * agreement - shrink**2 * residual / 2)
