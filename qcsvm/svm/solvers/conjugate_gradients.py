"""Preconditioned conjugate gradients, for systems (K + diagonal)·x = b."""

from collections.abc import Callable

import numpy as np

from qcsvm.core.arrays import Indices, Vector
from qcsvm.core.row_loops import scaled_rows
from qcsvm.svm.kernels.cholesky import solve_factored
from qcsvm.svm.kernels.gram import Gram
from qcsvm.svm.solvers.base import factorise_shifted

LinearMap = Callable[[Vector], Vector]
_MOST_STEPS = 500
# Above this eigenvalue, float32 would round the preconditioner's 1/eigenvalue to below zero.
_LARGEST_FOR_FLOAT32 = 5e5


def conjugate_gradients(
    times: LinearMap,
    shift: Vector,
    precondition: LinearMap,
    right: Vector,
    is_enough: Callable[[Vector, Vector], bool],
) -> tuple[Vector, Vector]:
    """Solve (K + diag(shift))·x = right until `is_enough(x, residual)`, and return both.

    `times` multiplies by K, and `precondition` by something near the system's inverse.
    """
    solution, direction = np.zeros((2, len(right)))
    residual, previous = right.copy(), np.inf
    for _ in range(_MOST_STEPS):
        preconditioned = precondition(residual)
        squared_norm = float(residual @ preconditioned)
        if not squared_norm > 0:
            break
        direction = preconditioned + squared_norm / previous * direction
        image = times(direction) + shift * direction
        curvature = float(direction @ image)
        if not curvature > 0:
            break
        length, previous = squared_norm / curvature, squared_norm
        solution += length * direction
        residual -= length * image
        if is_enough(solution, residual):
            break
    return solution, residual


def nystrom_preconditioner(gram: Gram, rows: Indices, shift: Vector) -> LinearMap:
    """Return a function that multiplies by roughly (K[rows][:, rows] + diag(shift))⁻¹.

    K is replaced by its low-rank sketch plus a diagonal. The sketch holds the few large eigenvalues
    that would stall plain conjugate gradients.
    """
    scale = (shift + gram.unsketched[rows]) ** -0.5
    is_mild = scale**2 @ gram.diagonal[rows] < _LARGEST_FOR_FLOAT32
    thin = np.empty((len(rows), gram.sketch.shape[1]), np.float32 if is_mild else np.float64)
    scaled_rows(gram.sketch, rows, scale, thin)
    core = factorise_shifted(np.asarray(thin.T @ thin, np.float64), 1.0)

    def apply(residual: Vector) -> Vector:
        # Woodbury's identity: (I + UUᵀ)⁻¹ = I − U(I + UᵀU)⁻¹Uᵀ.
        scaled = scale * residual
        inner = solve_factored(core, np.asarray(scaled.astype(thin.dtype) @ thin, np.float64))
        return scale * (scaled - thin @ inner.astype(thin.dtype))

    return apply
