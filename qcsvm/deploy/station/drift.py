"""Noticing that recent photos have moved away from the training photos."""

from statistics import NormalDist

import numpy as np

from qcsvm.core.arrays import Mask, Vector
from qcsvm.model.guard.guard import MEASURES, WORDS, Envelope

# In standard deviations: the shift that is let pass, and the excess that raises the alarm.
_ALLOWANCE = 1.0
_ALARM = 8.0


class DriftMonitor:
    """A CUSUM chart for each direction of each of the guard's measures.

    A measure enters by its rank among the training photos, so no single photo can raise the alarm.
    """

    def __init__(self) -> None:
        self._sums = np.zeros((2, len(MEASURES)))
        self._is_raised = np.zeros(self._sums.shape, bool)

    def observe(self, measures: Vector, envelope: Envelope, branch: str = "") -> str | None:
        """A warning if this photo completes the evidence. It is given once, until drift ends."""
        quantiles = envelope.quantiles
        below = ((quantiles < measures).sum(axis=0) + (quantiles <= measures).sum(axis=0)) / 2
        shares = (below + 0.5) / (len(quantiles) + 1)
        scores = np.array([NormalDist().inv_cdf(share) for share in shares])
        self._sums = np.clip(self._sums + np.outer([-1, 1], scores) - _ALLOWANCE, 0, 2 * _ALARM)
        # To be nearer to the training photos than usual is no cause for alarm.
        self._sums[0, 0] = 0
        is_new = (self._sums > _ALARM) & ~self._is_raised
        self._is_raised = (self._is_raised | is_new) & (self._sums > 0)
        return _warning(is_new, branch)

    def warning(self, branch: str = "") -> str | None:
        """The warning that holds now."""
        return _warning(self._is_raised, branch)


def _warning(is_raised: Mask, branch: str) -> str | None:
    words = [WORDS[measure][side] for side, measure in np.argwhere(is_raised)]
    if not words:
        return None
    how = " and ".join(word.replace("further", "less familiar") for word in words)
    photos = f"photos of {branch}" if branch else "photos"
    return f"Drift: recent {photos} are {how} than the training photos."
