"""Counting parts rather than photos.

A shot is one photo of a part, and a view is one of the cameras or sides that a part must pass.
In the bounds, repeat shots count against the model: a defective part escapes if each of its views
has a shot that passes, and a good part is rejected if any shot fails. The limits are placed for the
line, which takes one shot of each view. A part whose shots have both labels counts in each class.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector
from qcsvm.results.bounds import allowed_misses


@dataclass(frozen=True)
class Shots:
    """The number of the part, and of the view, that each example shows."""

    parts: Indices
    views: Indices
    view_count: int = 1

    @classmethod
    def of_one_view(cls, parts: Indices) -> "Shots":
        return cls(parts, np.zeros(len(parts), np.intp))

    def take(self, rows: Indices | Mask) -> "Shots":
        return replace(self, parts=self.parts[rows], views=self.views[rows])

    def of_defective_parts(self, is_defective: Mask) -> Mask:
        """Mark the shots labelled defective, and those of the same parts' other views.

        A defect may show in one view alone, but the part is judged by all of them.
        """
        cells = self.parts * self.view_count + self.views
        is_other_view = ~np.isin(cells, cells[is_defective])
        return is_defective | (np.isin(self.parts, self.parts[is_defective]) & is_other_view)

    def highest(self, values: Array) -> Matrix:
        """Return the highest of the shots' values for each part and view.

        The result has the shape (parts, views), with NaN where a part lacks a view.
        """
        found, rows = np.unique(self.parts, return_inverse=True)
        table = np.full((len(found), self.view_count), np.nan)
        np.fmax.at(table, (rows, self.views), values.astype(np.float64))
        return table

    def any_shot(self, holds: Array) -> Array:
        """Return whether a condition holds for any shot, in the shape (parts, views)."""
        return self.highest(holds) == 1

    def escaping(self, passes: Mask, is_defective: Mask) -> Mask:
        """Mark the defective shots that pass, and whose part passes in every view."""
        counts = self.of_defective_parts(is_defective)
        escapes = self.any_shot(passes & counts).all(axis=1)
        return passes & is_defective & np.isin(self.parts, np.unique(self.parts)[escapes])

    def scores(self, scores: Vector, is_defective: Mask) -> tuple[Vector, Vector]:
        """Return the score that decides each good part's verdict, and each defective part's.

        A good part has the highest score of all its shots. A defective part has the lowest of each
        view's shots, and of those the highest.
        """
        bad = self.of_defective_parts(is_defective)
        good_views = self.take(~bad).highest(scores[~bad])
        defective_views = -self.take(bad).highest(-scores[bad])
        return np.fmax.reduce(good_views, axis=1), np.fmax.reduce(defective_views, axis=1)

    def chances_to_decide(self, scores: Vector) -> Vector:
        """Return the chance that each shot gives its part's score on the line.

        That is so if one shot of each view is drawn at random, and this one is drawn and scores
        highest. The chances of a part's shots add up to 1.
        """
        order = np.lexsort((scores, self.parts))
        _, starts, sizes = np.unique(self.parts[order], return_index=True, return_counts=True)
        # These are the chances that no view outscores a shot, with the shot and without it.
        up_to, below = np.ones(len(order)), np.ones(len(order))
        for view in range(self.view_count):
            is_of_view = self.views[order] == view
            running = np.append(0, np.cumsum(is_of_view))
            seen = running[1:] - running[starts].repeat(sizes)
            total = (running[starts + sizes] - running[starts]).repeat(sizes)
            up_to *= np.where(total, seen / total.clip(1), 1)
            below *= np.where(total, (seen - is_of_view) / total.clip(1), 1)
        return (up_to - below)[np.argsort(order)]


@dataclass(frozen=True)
class LineScores:
    """The scores that parts get on the line, from one shot of each view.

    There is an entry for each shot. The weights of a part's shots add up to 1.
    """

    scores: Vector
    weights: Vector
    parts: Indices  # The parts are numbered from 0, without gaps.

    @classmethod
    def of(cls, shots: Shots, scores: Vector) -> "LineScores":
        parts = np.unique(shots.parts, return_inverse=True)[1]
        return cls(scores, shots.chances_to_decide(scores), parts)

    @property
    def count(self) -> int:
        """The number of parts."""
        return int(self.parts.max(initial=-1)) + 1

    def parts_from(self, limit: float) -> float:
        """Return how many of the parts reach a limit, on average over their shots."""
        return float(self.weights[self.scores >= limit].sum())

    @cached_property
    def sample(self) -> Vector:
        """Evenly spaced quantiles, as many as the independent scores that these are worth.

        Shots that always agree are worth one score for each part. Shots that vary as much as the
        parts do are worth one each.
        """
        means = np.bincount(self.parts, self.weights * self.scores)
        within = self.weights @ np.square(self.scores - means[self.parts]) / self.count
        worth = self.count * (1 + within / means.var()) if means.var() else np.inf
        size = round(min(worth, len(self.scores)))
        shares = (np.arange(size) + 0.5) / size
        return np.quantile(self.scores, shares, weights=self.weights, method="inverted_cdf")


def escape_threshold(good: Vector, defective: Vector, rate: float) -> float:
    """Return a limit for passing under which the escape rate is shown to be at most `rate`.

    `good` and `defective` hold a score for each part. With too few defective parts to show the rate
    with 95% confidence, the limit is one that none of them passes.
    """
    if not len(defective):
        return 0.0
    first_caught = np.sort(defective)[max(allowed_misses(len(defective), rate), 0)]
    scores = np.concatenate([good, defective])
    if len(good) and (above_good := defective[defective > good.max()]).size:
        # The rate is a cap: once every good part passes, no further defect is let through.
        first_caught = min(first_caught, above_good.min())
    lower = scores[scores < first_caught]
    # Half way down to the next score costs no further false reject, and is safer.
    return float((first_caught + lower.max()) / 2 if len(lower) else first_caught)


@dataclass(frozen=True)
class PartScores:
    """The training parts' scores, from which the limits for verdicts are placed."""

    # These are out of fold, by each part's worst shot. Unusable photos are left out, since no limit
    # changes their verdict.
    good: Vector
    defective: Vector
    # These are the final model's scores of the defective parts, with inf where its guard stops one.
    trained: Vector
    # These are the good parts' scores on the line, with -inf for an unusable photo.
    on_line: LineScores
    # These are the same with inf wherever the guard stops a photo, or None without a guard.
    guarded: LineScores | None
    # These are the same without the unusable photos.
    usable: LineScores
    # The score is the highest of this many z-scores of learners on patches, one for each region and
    # view. It is 0 for scores on any other scale.
    z_scores: int = 0

    @classmethod
    def of(
        cls,
        shots: Shots,
        scores: Vector,
        is_defective: Mask,
        objections: tuple[Mask, Mask] | None,
        trained_scores: Vector,
        z_scores: int = 0,
    ) -> "PartScores":
        """Reduce the scores of photos to those of parts.

        `objections` marks the photos that the guard would send to review if their score passes, and
        those that it would send there if it fails.
        """
        is_bad, is_usable = shots.of_defective_parts(is_defective), np.isfinite(scores)
        if objections:
            is_usable &= ~objections[1]
        levels = np.where(is_usable, scores, -np.inf)

        def on_line(values: Vector, rows: Mask) -> LineScores:
            return LineScores.of(shots.take(rows), values[rows])

        good, defective = shots.take(is_usable).scores(scores[is_usable], is_bad[is_usable])
        return cls(
            good=good,
            defective=defective,
            trained=shots.scores(np.nan_to_num(trained_scores, nan=np.inf), is_defective)[1],
            on_line=on_line(levels, ~is_bad),
            guarded=objections and on_line(np.where(objections[0], np.inf, levels), ~is_bad),
            usable=on_line(scores, ~is_bad & is_usable),
            z_scores=z_scores,
        )

    def not_passed(self, pass_below: float) -> float:
        """Return how many good parts do not pass on the line, by their score or by the guard."""
        return (self.guarded or self.on_line).parts_from(pass_below)
