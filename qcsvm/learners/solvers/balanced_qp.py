"""A quadratic program over a box with one equation, which is what a free bias adds to the dual.

    minimise ½ αᵀQα + linearᵀα  subject to  0 ≤ α ≤ upper  and  signsᵀα = total

It is Mehrotra's predictor-corrector method. CVXOPT would do as well, but not every platform has it.
"""

import numpy as np

from qcsvm.core.arrays import Matrix, Vector
from qcsvm.core.compiled.cholesky import solve_factored
from qcsvm.learners.solvers.barrier import longest_step
from qcsvm.learners.solvers.base import factorise_shifted

_MOST_STEPS = 60
_GAP = 1e-12
_SIDES = np.array([[1.0], [-1.0]])


def solve_balanced_qp(
    signed_gram: Matrix, linear: Vector, upper: Vector, signs: Vector, total: float
) -> tuple[Vector, float]:
    """α, and the equation's multiplier, which is the bias."""
    # The distances to the two bounds, of which the first is α, and their multipliers.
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
