"""The scores of parts, and the limit that keeps an escape rate with 95% confidence."""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Mask, Vector
from qcsvm.evaluation.metrics.bounds import allowed_misses
from qcsvm.evaluation.metrics.parts import Shots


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
