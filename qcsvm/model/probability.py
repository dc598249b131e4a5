"""The probability that a part is defective, from its score."""

import numpy as np

from qcsvm.core.arrays import Vector
from qcsvm.core.records import Positive, Rate, Stored


class Sigmoid(Stored):
    """Platt's: the log-odds of a defect are `slope` × score + `intercept`."""

    kind = "sigmoid"
    slope: Positive
    intercept: float
    # The share of defects among the parts for which that holds.
    defect_share: Rate
    # The line's own share, where it is known.
    line_share: Rate | None = None

    def probabilities(self, scores: Vector, on_the_line: bool = True) -> Vector:
        return np.exp(-np.logaddexp(0, -self.log_odds(scores, on_the_line)))

    def log_odds(self, scores: Vector, on_the_line: bool = True) -> Vector:
        """By Bayes' rule, another share of defects moves all log-odds alike."""
        odds = self.slope * scores + self.intercept
        if on_the_line and self.line_share:
            odds += _log_odds(self.line_share) - _log_odds(self.defect_share)
        return odds


def _log_odds(share: float) -> float:
    return float(np.log(share / (1 - share)))
