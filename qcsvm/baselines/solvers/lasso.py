"""min ½‖y − Xw − b‖² + λ‖w‖₁ + ½ρ‖w‖², over working sets of columns, with its certificate."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from qcsvm.baselines.solvers.least_squares import Design, certify_squares
from qcsvm.core.arrays import Matrix, Vector
from qcsvm.svm.certificate import LinearSolution
from qcsvm.svm.solvers.base import StoppingCriteria, largest

_NEW_COLUMNS = 64
_MOST_COLUMNS = 6000
_MOST_ROUNDS = 40
_EPOCHS_A_ROUND = 1000


@dataclass(frozen=True)
class Subproblem:
    """The same problem over a few columns."""

    gram: Matrix
    correlations: Vector
    targets: Vector
    l1: float
    l2: float
    start: Vector
    allowed_gap: float


def lasso_path(
    design: Design,
    targets: Vector,
    falling_l1: Iterable[float],
    l2: float,
    solve: Callable[[Subproblem], Vector],
    stopping: StoppingCriteria,
) -> Iterator[LinearSolution]:
    centred = targets - targets.mean()
    correlations = design.correlations(centred)
    weights = np.zeros(len(correlations))
    for l1 in falling_l1:
        solution, primal, residual_correlations = certify_squares(design, targets, weights, l1, l2)
        for _ in range(min(_MOST_ROUNDS, stopping.max_iterations)):
            support = np.flatnonzero(weights)
            if solution.gap <= stopping.tolerance or len(support) > _MOST_COLUMNS:
                break
            more = largest(
                np.abs(residual_correlations) * (weights == 0), max(_NEW_COLUMNS, len(support))
            )
            columns = np.union1d(support, more)
            allowed = stopping.aim * primal / 4
            part = Subproblem(
                design.gram(columns),
                correlations[columns],
                centred,
                l1,
                l2,
                weights[columns],
                allowed,
            )
            previous, weights = weights, np.zeros_like(weights)
            weights[columns] = solve(part)
            solution, primal, residual_correlations = certify_squares(
                design, targets, weights, l1, l2
            )
            if np.array_equal(previous, weights):
                break
        yield solution


def by_coordinate_descent(part: Subproblem) -> Vector:
    """scikit-learn's solver, started from the weights so far."""
    from sklearn.linear_model import enet_path

    count, total = len(part.targets), part.l1 + part.l2
    weights = enet_path(
        # Given the Gram matrix, it reads nothing of X but the shape.
        np.broadcast_to(0.0, (count, len(part.start))),
        part.targets,
        l1_ratio=part.l1 / total,
        alphas=[total / count],
        precompute=part.gram,
        Xy=part.correlations,
        coef_init=part.start.copy(),
        check_input=False,
        tol=part.allowed_gap / (part.targets @ part.targets),
        max_iter=_EPOCHS_A_ROUND,
    )[1][:, 0]
    return _polished(part, weights)


def by_homotopy(part: Subproblem) -> Vector:
    """For columns so alike, as a kernel's are, that coordinate descent would converge slowly."""
    from qcsvm.baselines.solvers.homotopy import homotopy

    return _polished(
        part, homotopy(part.gram, part.correlations, part.l1, np.inf, len(part.start))[0]
    )


def _polished(part: Subproblem, weights: Vector) -> Vector:
    """Head for the exact minimum with these signs, as far as the signs hold."""
    support = np.flatnonzero(weights)
    matrix = part.gram[support].take(support, axis=1) + part.l2 * np.eye(len(support))
    start = weights[support]
    negative_gradient = part.correlations[support] - part.l1 * np.sign(start) - matrix @ start
    shift = 1e-13 * np.diag(matrix.diagonal())
    try:
        step = np.linalg.solve(matrix + shift, negative_gradient)
    except np.linalg.LinAlgError:
        return weights
    room = np.divide(-start, step, out=np.full(len(step), np.inf), where=start * step < 0)
    length = room.min(initial=1.0)
    if step @ negative_gradient > length * (step @ matrix @ step) / 2:
        weights[support] = np.where(room <= length, 0.0, start + length * step)
    return weights
