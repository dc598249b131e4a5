"""From outputs to verdicts."""

import numpy as np

from qcsvm.core.arrays import Mask, Matrix, Vector
from qcsvm.core.records import NotNegative, Rate, Stored
from qcsvm.data.labels import Targets, predicted_classes

REVIEW, ERROR = "review", "error"


def scores_of(outputs: Matrix) -> Vector:
    """One number a row: with several classes, the winner's output."""
    return outputs.max(axis=1)


class Decision(Stored):
    kind = "decision"
    threshold: float = 0.0
    review_band: NotNegative = 0.0
    # The targets for which the threshold was placed.
    max_escape_rate: Rate | None = None
    max_false_reject_rate: Rate | None = None

    def passes(self, scores: Vector) -> Mask:
        """In inspection, and before the guard has its say."""
        return self.threshold - scores > self.review_band

    def verdicts(self, targets: Targets, outputs: Matrix) -> list[tuple[str, str]]:
        """Each row's verdict and its reason. A regression has no verdict."""
        names = targets.classes or ("", "")
        verdicts = [
            (names[winner], "") for winner in predicted_classes(outputs, self.threshold).tolist()
        ]
        if self.review_band and targets.classes:
            ranked = np.sort(outputs, axis=1)
            rival = self.threshold if targets.width == 1 else ranked[:, -2]
            what = "the threshold" if targets.width == 1 else "the next class's"
            for row in np.flatnonzero(np.abs(ranked[:, -1] - rival) <= self.review_band):
                verdicts[row] = REVIEW, f"the score is within {self.review_band:g} of {what}"
        for row in np.flatnonzero(~np.isfinite(outputs).all(axis=1)):
            verdicts[row] = ERROR, "the score is not a finite number"
        return verdicts
