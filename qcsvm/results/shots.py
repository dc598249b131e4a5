"""From photos to parts. Repeat shots count against the model, and views count together.

A defective part escapes if each of its views has a shot that passes. A good part is rejected if
any shot fails. A part whose shots have both labels counts once in each class.
"""

from dataclasses import dataclass, replace

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector
from qcsvm.results.bounds import allowed_misses


@dataclass(frozen=True)
class Shots:
    """The part and the view that each example shows."""

    parts: Indices
    views: Indices
    view_count: int = 1

    @classmethod
    def of_one_view(cls, parts: Indices) -> "Shots":
        return cls(parts, np.zeros(len(parts), np.intp))

    def take(self, rows: Indices | Mask) -> "Shots":
        return replace(self, parts=self.parts[rows], views=self.views[rows])

    def of_defective_parts(self, is_defective: Mask) -> Mask:
        """The defective shots, and those of their parts' other views, where nothing shows."""
        cells = self.parts * self.view_count + self.views
        is_other_view = ~np.isin(cells, cells[is_defective])
        return is_defective | (np.isin(self.parts, self.parts[is_defective]) & is_other_view)

    def highest(self, values: Array) -> Matrix:
        """Over the shots: a row for each part, a column for each view, NaN where it is missing."""
        found, rows = np.unique(self.parts, return_inverse=True)
        table = np.full((len(found), self.view_count), np.nan)
        np.fmax.at(table, (rows, self.views), values.astype(np.float64))
        return table

    def any_shot(self, holds: Array) -> Array:
        """For each part and view."""
        return self.highest(holds) == 1

    def escaping(self, passes: Mask, is_defective: Mask) -> Mask:
        """The defective shots that pass, of the parts that escape."""
        counts = self.of_defective_parts(is_defective)
        escapes = self.any_shot(passes & counts).all(axis=1)
        return passes & is_defective & np.isin(self.parts, np.unique(self.parts)[escapes])

    def scores(self, scores: Vector, is_defective: Mask) -> tuple[Vector, Vector]:
        """For the good parts and the defective ones, the score that decides their fate."""
        bad = self.of_defective_parts(is_defective)
        good_views = self.take(~bad).highest(scores[~bad])
        defective_views = -self.take(bad).highest(-scores[bad])
        return np.fmax.reduce(good_views, axis=1), np.fmax.reduce(defective_views, axis=1)


def escape_threshold(good: Vector, defective: Vector, rate: float) -> float:
    """At most that share of defective parts scores below it.

    With too few defects to show the rate, it is one that none of them passes.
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
    """For each training part, the score that decides its fate."""

    # Out of fold. An unusable photo goes to review whatever its score, so it has no say.
    good: Vector
    defective: Vector
    # Of the good parts that a guard would not let pass; -inf where the photo is unusable.
    # None where the model has no guard.
    objected: Vector | None
    # By the final model, of the defective parts; inf where its guard stops the part.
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
        """`objections` are the guard's, if the score passes and if it does not."""
        is_bad, is_usable = shots.of_defective_parts(is_defective), np.isfinite(scores)
        objected = None
        if objections:
            is_usable &= ~objections[1]
            is_own = ~is_bad & np.isin(shots.parts, shots.parts[objections[0] & ~is_bad])
            own = np.where(is_usable, scores, -np.inf)[is_own]
            objected = shots.take(is_own).scores(own, is_bad[is_own])[0]
        good, defective = shots.take(is_usable).scores(scores[is_usable], is_bad[is_usable])
        trained = shots.scores(np.nan_to_num(trained_scores, nan=np.inf), is_defective)[1]
        return cls(good, defective, objected, trained)
