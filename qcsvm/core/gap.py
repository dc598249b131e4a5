"""How near to optimal a pair of primal and dual values proves a fit to be."""

import numpy as np


def relative_gap(primal: float, dual: float) -> float:
    """The optimum lies between the two, so the primal is within this share of it.

    No objective here is negative, so 1 means that nothing is proved.
    """
    if not (np.isfinite(primal) and np.isfinite(dual)):
        return 1.0
    return float(min(abs(primal - dual) / primal, 1.0) if primal > 0 else primal != dual)
