"""Solvers for the lasso and the elastic net: minimise ½‖y − Xw − b‖² + λ‖w‖₁ + ½ρ‖w‖²."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from qcsvm.baselines.solvers.least_squares import Design, certify_squares
from qcsvm.core.arrays import Matrix, Vector
from qcsvm.svm.certificate import LinearSolution
from qcsvm.svm.solvers.base import StoppingCriteria, largest

# Each round adds at least this many columns to the working set. A fit gives up once it has more
# weights, or has taken more rounds, than the next two limits.
_NEW_COLUMNS = 64
_MOST_COLUMNS = 6000
_MOST_ROUNDS = 40
_EPOCHS_PER_ROUND = 1000


@dataclass(frozen=True)
class Subproblem:
    """A lasso or elastic-net problem over a working set of columns, given as XᵀX and Xᵀy."""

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
    """Yield the weights, bias and duality gap for each λ, starting from the previous weights."""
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
            part = Subproblem(
                gram=design.gram(columns),
                correlations=correlations[columns],
                targets=centred,
                l1=l1,
                l2=l2,
                start=weights[columns],
                allowed_gap=stopping.aim * primal / 4,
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
    """Return a subproblem's weights, found by scikit-learn's coordinate descent."""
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
        max_iter=_EPOCHS_PER_ROUND,
    )[1][:, 0]
    return _polished(part, weights)


def by_homotopy(part: Subproblem) -> Vector:
    """Return a subproblem's weights, found by following the lasso's exact path.

    This suits highly correlated columns, such as a kernel's, on which coordinate descent is slow.
    """
    from qcsvm.baselines.solvers.homotopy import homotopy

    return _polished(
        part, homotopy(part.gram, part.correlations, part.l1, np.inf, len(part.start))[0]
    )


def _polished(part: Subproblem, weights: Vector) -> Vector:
    """Move the weights towards the exact minimum for their signs, until one reaches zero."""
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
