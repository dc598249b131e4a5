"""The textbook SVM, which has a bias term, solved by LIBSVM and then refined in float64."""

from collections.abc import Iterable, Iterator

import numpy as np

from qcsvm.core.arrays import Indices, Matrix, Vector
from qcsvm.svm.certificate import LinearSolution, relative_gap
from qcsvm.svm.kernels.cholesky import solve_factored
from qcsvm.svm.solvers.barrier import longest_step
from qcsvm.svm.solvers.base import StoppingCriteria, factorise_shifted

_LIBSVM_STEPS_PER_ITERATION = 10_000
_LIBSVM_TOLERANCE = 1e-3
# LIBSVM's solution is refined at most this many times, over at most this many rows.
_MOST_REFINEMENTS = 6
_MOST_OPEN_ROWS = 4000
# A training row is a support vector only if its margin y·f(x) is at most 1. For a row whose margin
# is this close to 1, the next solution may change that, so the row stays in the problem.
_NEAR = 0.005
# The interior-point method stops after this many steps, or at this relative duality gap.
_MOST_STEPS = 60
_GAP = 1e-12
# These are the signs with which α enters its distances to the lower and the upper bound.
_SIDES = np.array([[1.0], [-1.0]])


def centre(kernel: Matrix) -> Vector:
    """Centre a Gram matrix in place, and return the means that its rows had.

    With a bias the coefficients sum to zero, so this changes no solution. But LIBSVM holds K in
    float32, which at large sigma would keep few digits of what tells the rows apart.
    """
    means = kernel.mean(axis=1)
    kernel -= means
    kernel -= (means - means.mean())[:, None]
    return means


def biased_path(
    centred: Matrix,
    means: Vector,
    signs: Vector,
    all_costs: Iterable[Vector],
    stopping: StoppingCriteria,
) -> Iterator[LinearSolution]:
    """Yield the SVM's coefficients, bias and duality gap for each vector of row costs.

    `centred` and `means` are the Gram matrix after `centre`, and what that returned.
    """
    from sklearn.svm import SVC

    for costs in all_costs:
        if signs.min() == signs.max():
            yield LinearSolution(np.zeros(len(signs)), float(signs[0]), 0.0)
            continue
        steps = min(_LIBSVM_STEPS_PER_ITERATION * stopping.max_iterations, 2**31 - 1)
        libsvm = SVC(kernel="precomputed", tol=_LIBSVM_TOLERANCE, max_iter=steps)
        libsvm.fit(centred, signs, sample_weight=costs)
        c = np.zeros(len(signs))
        c[libsvm.support_] = libsvm.dual_coef_[0]
        best = LinearSolution(c, 0.0, np.inf)
        for point in _refinements(centred, signs, costs, c, float(libsvm.intercept_[0])):
            if (gap := _gap(centred, signs, costs, *point)) < best.gap:
                best = LinearSolution(point[0], point[1] - float(means @ point[0]), gap)
            if gap <= stopping.tolerance:
                break
        yield best


def _refinements(
    kernel: Matrix, signs: Vector, costs: Vector, c: Vector, bias: float
) -> Iterator[tuple[Vector, float]]:
    """Yield candidates (c, bias) that refine LIBSVM's solution in float64, cheapest first.

    LIBSVM works in float32, and so seldom reaches a duality gap of 1e-6.
    """
    yield _polished(kernel, signs, costs, c, bias)
    yield c, bias
    is_open = np.zeros(len(c), bool)
    for attempt in range(_MOST_REFINEMENTS):
        alpha, excess = signs * c, signs * (kernel @ c + bias) - 1
        is_near = ((alpha > 0) & (excess > -_NEAR)) | ((alpha < costs) & (excess < _NEAR))
        # Interior points use every open row, so LIBSVM's own support vectors are tried first.
        is_open |= is_near if attempt else is_near & (alpha > 0)
        if not 0 < is_open.sum() <= _MOST_OPEN_ROWS:
            return
        c, bias = _solve_near_margin(kernel, signs, costs, c, np.flatnonzero(is_open))
        yield c, bias


def _solve_near_margin(
    kernel: Matrix, signs: Vector, costs: Vector, c: Vector, rows: Indices
) -> tuple[Vector, float]:
    """Solve the dual again over some rows, with the others fixed, and return c and the bias.

    It is for a singular K, where more rows lie on the margin than `_polished` can place.
    """
    held, y = c.copy(), signs[rows]
    held[rows] = 0
    alpha, signed_gram = signs * held, kernel[np.ix_(rows, rows)] * np.outer(y, y)
    linear = y * (kernel[rows] @ held) - 1
    found, bias = solve_balanced_qp(signed_gram, linear, costs[rows], y, -held.sum())
    alpha[rows] = found.clip(0, costs[rows])
    alpha[alpha < 1e-10 * alpha.max()] = 0
    # The two classes must weigh exactly alike again.
    lighter, heavier = sorted((signs > 0, signs < 0), key=lambda side: alpha[side].sum())
    alpha[heavier] *= alpha[lighter].sum() / max(alpha[heavier].sum(), 1e-300)
    return signs * alpha, bias


def _gap(kernel: Matrix, signs: Vector, costs: Vector, c: Vector, bias: float) -> float:
    """Return the relative duality gap of the coefficients and the bias, or 1 if infeasible."""
    alpha = signs * c
    is_in_box = alpha.min() >= 0 and (alpha <= costs * (1 + 1e-12)).all()
    if not is_in_box or abs(c.sum()) > 1e-10 * alpha.sum():
        return 1.0
    values = kernel @ c
    primal = costs @ np.maximum(1 - signs * (values + bias), 0) + c @ values / 2
    return relative_gap(float(primal), alpha.sum() - c @ values / 2)


def _polished(
    kernel: Matrix, signs: Vector, costs: Vector, c: Vector, bias: float
) -> tuple[Vector, float]:
    """Return the c and bias that put each row with 0 < α < C exactly on its margin."""
    free = np.flatnonzero((c != 0) & (signs * c < costs * (1 - 1e-9)))
    if not len(free):
        return c, bias
    system = np.ones((len(free) + 1, len(free) + 1))
    system[:-1, :-1], system[-1, -1] = kernel[free].take(free, axis=1), 0
    system[:-1, :-1] += 1e-11 * system[:-1, :-1].max() * np.eye(len(free))
    try:
        step = np.linalg.solve(system, np.append(signs[free] - kernel[free] @ c - bias, -c.sum()))
    except np.linalg.LinAlgError:
        return c, bias
    moved = c.copy()
    moved[free] += step[:-1]
    return moved, bias + float(step[-1])


def solve_balanced_qp(
    signed_gram: Matrix, linear: Vector, upper: Vector, signs: Vector, total: float
) -> tuple[Vector, float]:
    """Solve the dual of an SVM with a bias term, and return α and the bias.

        minimise ½ αᵀQα + linearᵀα  subject to  0 ≤ α ≤ upper  and  signsᵀα = total

    The bias is the equation's multiplier. This is Mehrotra's predictor-corrector method. CVXOPT
    would do as well, but some platforms lack it.
    """
    # `room` holds the distances to the two bounds, so its first row is α itself.
    room, bias = np.array([upper, upper]) / 2, 0.0
    multipliers = np.full(room.shape, 1 + np.abs(signed_gram @ room[0] + linear).max())
    for _ in range(_MOST_STEPS):
        complementarity = (room * multipliers).sum()
        if complementarity <= _GAP * room[0].sum():
            break
        try:
            factor = factorise_shifted(signed_gram.copy(), (multipliers / room).sum(axis=0))
        except np.linalg.LinAlgError:
            break
        gradient = signed_gram @ room[0] + linear + bias * signs
        along_signs = solve_factored(factor, signs)
        # The predictor aims at room·multipliers = 0, and the corrector at what that can reach.
        aim = np.zeros_like(room)
        for is_predictor in (True, False):
            free_step = solve_factored(factor, (_SIDES * aim / room).sum(axis=0) - gradient)
            bias_step = (signs @ (room[0] + free_step) - total) / (signs @ along_signs)
            step = _SIDES * (free_step - bias_step * along_signs)
            response = (aim - multipliers * step) / room - multipliers
            length = min(longest_step(room, step), longest_step(multipliers, response))
            if is_predictor:
                reached = ((room + length * step) * (multipliers + length * response)).sum()
                aim = (reached / complementarity) ** 2 * reached / room.size - step * response
        room, multipliers = room + length * step, multipliers + length * response
        bias += length * float(bias_step)
    return room[0], bias
