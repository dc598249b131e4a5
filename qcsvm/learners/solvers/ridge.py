"""min ‖y − Xw − b‖² + λ‖w‖², with one factorisation for every λ."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from qcsvm.core.arrays import Matrix, Vector
from qcsvm.learners.solvers.designs import FeatureDesign
from qcsvm.learners.solvers.lasso import LinearSolution, certify_squares

MOST_TO_FACTORISE = 5000


def shifted_solver(matrix: Matrix) -> Callable[[Vector, float], Vector]:
    """Solves (matrix + λI)x = b for any b and λ, from one eigendecomposition."""
    values, vectors = np.linalg.eigh(matrix)
    values = values.clip(0)
    return lambda right, shift: vectors @ (right @ vectors / (values + shift))


def ridge_path(
    design: FeatureDesign, targets: Matrix, penalties: Iterable[float]
) -> Iterator[list[LinearSolution]]:
    """For each λ, a solution for each column of targets."""
    solve = _solver(design)
    for penalty in penalties:
        yield [
            certify_squares(design, column, solve(column - column.mean(), penalty), 0, penalty)[0]
            for column in targets.T
        ]


def _solver(design: FeatureDesign) -> Callable[[Vector, float], Vector]:
    count, width = design.values.shape
    if width <= min(count, MOST_TO_FACTORISE):
        primal = shifted_solver(design.gram(np.arange(width)))
        return lambda y, penalty: primal(design.correlations(y), penalty)
    if count <= MOST_TO_FACTORISE:
        dual = shifted_solver(design.row_gram())
        return lambda y, penalty: design.correlations(_centred(dual(y, penalty)))

    from scipy.sparse.linalg import LinearOperator, lsqr

    operator = LinearOperator(
        (count, width), design.times, lambda r: design.correlations(_centred(r)), dtype=np.float64
    )
    return lambda y, penalty: lsqr(operator, y, penalty**0.5, 1e-10, 1e-10, iter_lim=5000)[0]


def _centred(values: Vector) -> Vector:
    return values - values.mean()
