"""The latest scores of each product against its limits, for the operator's page and `qcsvm log`.

Good parts normally form one cluster. A second one below the limit shows that something has
changed, such as a batch or a defect that the model scores too low, although every part passes.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from qcsvm.results.log_lines import LogLine

_MOST_SCORES = 200
# These are the heights of the two limits on a chart, whose bottom is 0 and whose top is 1.
_PASS_HEIGHT, _FAIL_HEIGHT = 0.64, 0.82
# The scores below the limit fill at least this share of the room below it.
_LEAST_FILL = 0.7
# A histogram in text has this many rows for the scores below, between and above the limits.
_ROWS_BELOW, _ROWS_BETWEEN, _ROWS_ABOVE = 16, 2, 3
_LONGEST_BAR = 40


class Tick(NamedTuple):
    """A score that is marked on a chart's axis, at a height from 0 to 1."""

    score: float
    height: float
    limit: str = ""  # If the score is a limit, this is the verdict that begins there.


@dataclass(frozen=True)
class RecentScores:
    """The latest scores that one model has given, oldest first, with its two limits."""

    model_sha256: str
    pass_below: float
    fail_from: float
    scores: deque[float] = field(default_factory=lambda: deque(maxlen=_MOST_SCORES))
    verdicts: deque[str] = field(default_factory=lambda: deque(maxlen=_MOST_SCORES))

    def ticks(self) -> list[Tick]:
        """Return the marks of a chart's axis in rising order. The axis is linear between them.

        On one linear axis, a gross defect or a distant limit would squeeze all good parts together.
        """
        scores, ticks = list(self.scores), []
        if below := [score for score in scores if score < self.pass_below]:
            lowest, highest = min(below), max(below)
            ticks.append(Tick(lowest, 0.0))
            if 0 < highest - lowest < _LEAST_FILL * (self.pass_below - lowest):
                ticks.append(Tick(highest, _LEAST_FILL * _PASS_HEIGHT))
        if self.pass_below < self.fail_from:
            ticks.append(Tick(self.pass_below, _PASS_HEIGHT, "review"))
            ticks.append(Tick(self.fail_from, _FAIL_HEIGHT, "defective"))
        else:
            ticks.append(Tick(self.fail_from, _PASS_HEIGHT, "defective"))
        if max(scores) > self.fail_from:
            ticks.append(Tick(max(scores), 1.0))
        return ticks

    def heights(self) -> list[float]:
        """Return the height of each score on the axis of `ticks`."""
        scores, heights, _ = zip(*self.ticks(), strict=True)
        return np.interp(list(self.scores), scores, heights).tolist()

    def histogram_lines(self) -> list[str]:
        """Draw a histogram of the scores as lines of text, with a rule at each limit."""
        scores = np.array(self.scores)
        below, above = scores[scores < self.pass_below], scores[scores >= self.fail_from]
        between = scores[(scores >= self.pass_below) & (scores < self.fail_from)]
        bands = _bins(below, _ROWS_BELOW), _bins(between, _ROWS_BETWEEN), _bins(above, _ROWS_ABOVE)
        most = max(count for band in bands for _, _, count in band)

        def rows(band: list[tuple[float, float, int]]) -> list[str]:
            return [
                f"{low:>10.4g} to {high:<10.4g}{count:>4} "
                f"{'#' * math.ceil(_LONGEST_BAR * count / most)}".rstrip()
                for low, high, count in band
            ]

        return [
            *rows(bands[0]),
            f"  ---- pass below {self.pass_below:.4g} ".ljust(29 + _LONGEST_BAR, "-"),
            *rows(bands[1]),
            f"  ---- fail from {self.fail_from:.4g} ".ljust(29 + _LONGEST_BAR, "-"),
            *rows(bands[2]),
        ]


def _bins(scores: np.ndarray, most_bins: int) -> list[tuple[float, float, int]]:
    """Split the range of the scores evenly, and return each bin's two ends and its count."""
    if not len(scores):
        return []
    edges = np.linspace(scores.min(), scores.max(), min(most_bins, len(set(scores))) + 1)
    counts, _ = np.histogram(scores, edges)
    return list(zip(edges[:-1], edges[1:], counts.tolist(), strict=True))


def note_score(by_recipe: dict[str, RecentScores], line: LogLine) -> None:
    """Add a log line's score to those of its recipe, and move that recipe to the end of the dict.

    Another model starts afresh, since its scores mean something else. A line without a score or
    without limits, such as a classifier's, is left out.
    """
    # Release 1.0 logged a single threshold.
    fields = {"pass_below": line["threshold"], "fail_from": line["threshold"]} | line
    limits = fields["pass_below"], fields["fail_from"]
    if not all(isinstance(x, int | float) and math.isfinite(x) for x in (line["score"], *limits)):
        return
    name = str(line.get("recipe") or "")
    recent = by_recipe.pop(name, None)
    if recent is None or recent.model_sha256 != line["model_sha256"]:
        recent = RecentScores(line["model_sha256"], *limits)
    recent.scores.append(line["score"])
    recent.verdicts.append(line["verdict"])
    by_recipe[name] = recent
