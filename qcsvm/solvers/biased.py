"""The standard SVM, whose bias term is free, by LIBSVM on a Gram matrix that we computed."""

from collections.abc import Iterable, Iterator

import numpy as np

from qcsvm.base.arrays import Matrix, Vector
from qcsvm.base.gap import relative_gap
from qcsvm.solvers.base import Effort
from qcsvm.solvers.lasso import LinearSolution

_STEPS_AN_ITERATION = 10_000


def centre(kernel: Matrix) -> Vector:
    """Centre K in place, and return the means of its rows.

    With a bias the coefficients sum to zero, so this changes no solution. But LIBSVM holds K in
    float32, which at large sigma would keep few digits of what tells the rows apart.
    """
    means = kernel.mean(axis=1)
    kernel -= means
    kernel -= (means - means.mean())[:, None]
    return means


def biased_path(
    centred: Matrix, means: Vector, signs: Vector, all_costs: Iterable[Vector], effort: Effort
) -> Iterator[LinearSolution]:
    from sklearn.svm import SVC

    for costs in all_costs:
        if signs.min() == signs.max():
            yield LinearSolution(np.zeros(len(signs)), float(signs[0]), 0.0)
            continue
        for tolerance in (1e-4, 1e-6, 1e-8):
            steps = _STEPS_AN_ITERATION * effort.max_iterations
            machine = SVC(kernel="precomputed", tol=tolerance, max_iter=min(steps, 2**31 - 1))
            machine.fit(centred, signs, sample_weight=costs)
            c = np.zeros(len(signs))
            c[machine.support_] = machine.dual_coef_[0]
            found = c, float(machine.intercept_[0])
            gap, c, bias = min(
                (
                    (_gap(centred, signs, costs, *point), *point)
                    for point in (found, _polished(centred, signs, costs, *found))
                ),
                key=lambda candidate: candidate[0],
            )
            if gap <= effort.tolerance:
                break
        yield LinearSolution(c, bias - float(means @ c), gap)


def _gap(kernel: Matrix, signs: Vector, costs: Vector, c: Vector, bias: float) -> float:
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
    """Put the free rows on their margins in float64."""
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
