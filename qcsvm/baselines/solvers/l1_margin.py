"""Solvers for a linear classifier with an ℓ1 penalty: minimise Σ ℓ(yᵢ·wᵀxᵢ) + λ‖w‖₁.

Smooth losses go to LIBLINEAR, and the hinge is a linear program. The last column of X is the
constant 1, so the bias is penalised like any weight, as in LIBLINEAR.
"""

import threading

import numpy as np

from qcsvm.core.arrays import DenseOrSparse, Vector, dense, is_sparse
from qcsvm.svm.certificate import LinearSolution, relative_gap
from qcsvm.svm.losses import LOSSES, Loss
from qcsvm.svm.solvers.base import StoppingCriteria

_MOST_COLUMNS_TO_POLISH = 3000
_NEWTON_STEPS = 40
# LIBLINEAR draws from one random generator for the whole process.
_liblinear = threading.Lock()


def with_constant(values: DenseOrSparse) -> DenseOrSparse:
    """Return a matrix with a column of ones appended, whose weight is then the bias."""
    from scipy import sparse

    ones = np.ones((values.shape[0], 1))
    if not is_sparse(values):
        return np.hstack([values, ones])
    joined = sparse.hstack([values, ones], format="csr")
    joined.indices, joined.indptr = joined.indices.astype(np.int32), joined.indptr.astype(np.int32)
    return joined


def solve_l1(
    values: DenseOrSparse, signs: Vector, loss_name: str, penalty: float, stopping: StoppingCriteria
) -> LinearSolution:
    """Return the classifier's weights, bias and duality gap for the penalty weight λ."""
    loss = LOSSES[loss_name]

    def certified(weights: Vector, duals: Vector) -> LinearSolution:
        primal = _objective(values, signs, loss, penalty, weights)
        duals = duals.clip(0, loss.upper)
        duals = duals * penalty / max(penalty, np.abs(values.T @ (signs * duals)).max())
        gap = relative_gap(primal, -loss.conjugate(duals).sum())
        return LinearSolution(weights[:-1], float(weights[-1]), gap)

    if not loss.suits_newton:
        return certified(*_linear_program(values, signs, penalty))
    for tolerance in (1e-3, 1e-5, 1e-7):
        weights = _liblinear_weights(values, signs, loss_name, penalty, tolerance, stopping)
        weights = _polished(values, signs, loss, penalty, weights)
        solution = certified(weights, loss.derivatives(signs * (values @ weights))[0])
        if solution.gap <= stopping.tolerance:
            break
    return solution


def _objective(
    values: DenseOrSparse, signs: Vector, loss: Loss, penalty: float, weights: Vector
) -> float:
    return float(loss.value(signs * (values @ weights)).sum() + penalty * np.abs(weights).sum())


def _liblinear_weights(
    values: DenseOrSparse,
    signs: Vector,
    loss_name: str,
    penalty: float,
    tolerance: float,
    stopping: StoppingCriteria,
) -> Vector:
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

    if signs.min() == signs.max():
        return np.append(np.zeros(values.shape[1] - 1), signs[0] * 1e-3)
    # The seed only orders the coordinates, so it need not follow validation.seed: the duality
    # gap holds every order to the same optimal value.
    options = {"C": 1 / penalty, "fit_intercept": False, "tol": tolerance, "random_state": 0}
    if loss_name == "logistic":
        steps = max(1, stopping.max_iterations // 20)
        learner = LogisticRegression(l1_ratio=1, solver="liblinear", max_iter=steps, **options)
    else:
        learner = LinearSVC(penalty="l1", dual=False, max_iter=stopping.max_iterations, **options)
    with _liblinear:
        return learner.fit(values, signs).coef_[0].copy()


def _polished(
    values: DenseOrSparse, signs: Vector, loss: Loss, penalty: float, weights: Vector
) -> Vector:
    """Refine LIBLINEAR's weights by proximal Newton steps, so that the duality gap can close."""
    from qcsvm.baselines.solvers.homotopy import homotopy

    for _ in range(_NEWTON_STEPS):
        negative_slopes, curvatures = loss.derivatives(signs * (values @ weights))
        negative_gradient = values.T @ (signs * negative_slopes)
        unmet = np.where(weights, np.abs(negative_gradient - penalty * np.sign(weights)), 0)
        if max(unmet.max(), np.abs(negative_gradient).max() - penalty) <= 1e-8 * penalty:
            break
        columns = np.flatnonzero((weights != 0) | (np.abs(negative_gradient) > penalty))
        if len(columns) > _MOST_COLUMNS_TO_POLISH:
            break
        part = values[:, columns]
        weighted = (
            part.multiply(curvatures[:, None]) if is_sparse(part) else part * curvatures[:, None]
        )
        hessian = np.ascontiguousarray(dense(part.T @ weighted))
        hessian += np.diag(1e-9 * hessian.diagonal() + 1e-12)
        target = negative_gradient[columns] + hessian @ weights[columns]
        step = -weights
        step[columns] += homotopy(hessian, target, penalty, np.inf, len(columns))[0]
        allowed = _objective(values, signs, loss, penalty, weights) * (1 + 1e-13)
        for length in 0.5 ** np.arange(20):
            if _objective(values, signs, loss, penalty, weights + length * step) <= allowed:
                break
        else:
            break
        weights = weights + length * step
    return weights


def _linear_program(values: DenseOrSparse, signs: Vector, penalty: float) -> tuple[Vector, Vector]:
    """Solve the hinge's dual as a linear program, and return the weights and the dual point.

    The dual is to maximise Σa over 0 ≤ a ≤ 1 and |Xᵀ(y·a)| ≤ λ.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    count, width = values.shape
    signed = sparse.csr_array(values).multiply(signs[:, None]).T
    result = linprog(
        np.append(-np.ones(count), np.zeros(width)),
        A_eq=sparse.hstack([signed, -sparse.eye_array(width)]),
        b_eq=np.zeros(width),
        bounds=[(0, 1)] * count + [(-penalty, penalty)] * width,
        method="highs-ipm",
    )
    if result.x is None:
        return np.zeros(width), np.zeros(count)
    is_tight = np.abs(result.x[count:]) >= penalty * (1 - 1e-7)
    return -result.eqlin.marginals * is_tight, result.x[:count]
