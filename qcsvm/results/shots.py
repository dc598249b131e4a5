"""Counting parts rather than photos.

A shot is one photo of a part, and a view is one of the cameras or sides that a part must pass.
Repeat shots count against the model: a defective part escapes if each of its views has a shot that
passes, and a good part is rejected if any shot fails. A part whose shots have both labels counts
once in each class.
"""

from dataclasses import dataclass, replace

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


def escape_threshold(good: Vector, defective: Vector, rate: float) -> float:
    """Return a limit for passing under which the escape rate is shown to be at most `rate`.

    `good` and `defective` hold a score for each part. With too few defective parts to show the rate
    with 95% confidence, the limit is one that none of them passes.
    """
    if not len(defective):
        return 0.0
    first_caught = np.sort(defective)[max(allowed_misses(len(defective), rate), 0)]
    scores = np.concatenate([good, defective])
    lower = scores[scores < first_caught]
    # Half way down to the next score costs no further false reject, and is safer.
    return float((first_caught + lower.max()) / 2 if len(lower) else first_caught)


@dataclass(frozen=True)
class PartScores:
    """One score for each training part, from which the limits for verdicts are placed."""

    # These are out of fold. Unusable photos are left out, since no limit changes their verdict.
    good: Vector
    defective: Vector
    # These are the scores of the good parts that the guard would not let pass, with -inf for an
    # unusable photo. It is None where the model has no guard.
    objected: Vector | None
    # These are the final model's scores of the defective parts, with inf where its guard stops one.
    trained: Vector

    @classmethod
    def of(
        cls,
        shots: Shots,
        scores: Vector,
        is_defective: Mask,
        objections: tuple[Mask, Mask] | None,
        trained_scores: Vector,
    ) -> "PartScores":
        """Reduce the scores of photos to those of parts.

        `objections` marks the photos that the guard would send to review if their score passes, and
        those that it would send there if it fails.
        """
        is_bad, is_usable = shots.of_defective_parts(is_defective), np.isfinite(scores)
        objected = None
        if objections:
            if_passing, if_failing = objections
            is_usable &= ~if_failing
            is_stopped = ~is_bad & np.isin(shots.parts, shots.parts[if_passing & ~is_bad])
            stopped_scores = np.where(is_usable, scores, -np.inf)[is_stopped]
            objected = shots.take(is_stopped).scores(stopped_scores, is_bad[is_stopped])[0]
        good, defective = shots.take(is_usable).scores(scores[is_usable], is_bad[is_usable])
        trained = shots.scores(np.nan_to_num(trained_scores, nan=np.inf), is_defective)[1]
        return cls(good, defective, objected, trained)
