"""From scores to verdicts. Every command that gives a verdict applies this one rule."""

import math
from typing import Self

import numpy as np
from pydantic import model_validator

from qcsvm.core.arrays import Mask, Matrix, Vector
from qcsvm.core.labels import Targets, predicted_classes
from qcsvm.core.records import NotNegative, Positive, Rate, Share, Stored
from qcsvm.core.verdicts import Reason, ReasonCode, Verdict

REVIEW, ERROR = Verdict.REVIEW, Verdict.ERROR


def scores_of(outputs: Matrix) -> Vector:
    """One number a row: with several classes, the winner's output."""
    return outputs.max(axis=1)


class Decision(Stored):
    """A score is good below `pass_below`, defective from `fail_from`, and for review between."""

    kind = "decision_limits"
    pass_below: float = 0.0
    fail_from: float = 0.0
    # The band that the limits take in, and its centre. Of several classes, the least lead.
    review_band: NotNegative = 0.0
    band_centre: float | None = None
    # The targets for which the limits were placed.
    max_escape_rate: Rate | None = None
    max_false_reject_rate: Rate | None = None
    max_review_rate: Share | None = None

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.pass_below > self.fail_from:
            raise ValueError("pass_below is above fail_from")
        return self

    @property
    def threshold(self) -> float:
        """Where the two classes part: `fail_from`, before any review band."""
        return self.fail_from if self.band_centre is None else self.band_centre

    @property
    def rule(self) -> str:
        """In words."""
        if self.pass_below == self.fail_from:
            return f"A part is defective from a score of {self.fail_from:.4g} upwards."
        return (
            f"A part is good below a score of {self.pass_below:.4g}, defective from "
            f"{self.fail_from:.4g} upwards, and goes to review between."
        )

    def with_band(self, width: float) -> "Decision":
        """Also sends to review each score within `width` of the threshold, the ends included."""
        if not width:
            return self
        limits = {
            "pass_below": min(self.pass_below, self.threshold - width),
            "fail_from": math.nextafter(self.threshold + width, math.inf),
        }
        return self.model_copy(
            update={**limits, "review_band": width, "band_centre": self.threshold}
        )

    def without_band(self) -> "Decision":
        if not self.review_band:
            return self
        is_own = self.pass_below < self.threshold - self.review_band
        limits = {
            "pass_below": self.pass_below if is_own else self.threshold,
            "fail_from": self.threshold,
        }
        return self.model_copy(update={**limits, "review_band": 0.0, "band_centre": None})

    def has_limits_of(self, other: "Decision") -> bool:
        """To the digits that a run's tables keep."""
        limits = [(each.pass_below, each.fail_from) for each in (self, other)]
        return bool(np.allclose(limits[0], limits[1], rtol=1e-9, atol=1e-10))

    def passes(self, scores: Vector) -> Mask:
        """In inspection, and before the guard has its say."""
        return scores < self.pass_below

    def verdicts(self, targets: Targets, outputs: Matrix) -> list[tuple[str, Reason]]:
        """Each row's verdict, or its class, with the reason. A regression has no verdict."""
        choices: list[tuple[str, Reason]] = [(x, Reason()) for x in targets.classes or ("", "")]
        if targets.task == "inspection":
            choices = [(Verdict.GOOD, Reason()), (Verdict.DEFECTIVE, Reason(ReasonCode.HIGH_SCORE))]
        verdicts = [choices[n] for n in predicted_classes(outputs, self.fail_from).tolist()]
        is_uncertain, words = self._uncertain(outputs)
        for row in np.flatnonzero(is_uncertain) if targets.classes else ():
            verdicts[row] = Verdict.REVIEW, Reason(ReasonCode.UNCERTAIN, words)
        for row in np.flatnonzero(~np.isfinite(outputs).all(axis=1)):
            words = "the score is not a finite number"
            verdicts[row] = Verdict.ERROR, Reason(ReasonCode.NO_SCORE, words)
        return verdicts

    def _uncertain(self, outputs: Matrix) -> tuple[Mask, str]:
        band, ranked = self.review_band, np.sort(outputs, axis=1)
        scores = ranked[:, -1]
        if outputs.shape[1] > 1:
            is_close = (scores - ranked[:, -2] <= band) & (band > 0)
            return is_close, f"the score is within {band:g} of the next class's"
        words = f"the score is between the limits, {self.pass_below:.4g} and {self.fail_from:.4g}"
        if band and self.pass_below == self.threshold - band:
            words = f"the score is within {band:g} of the threshold"
        return ~self.passes(scores) & (scores < self.fail_from), words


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
