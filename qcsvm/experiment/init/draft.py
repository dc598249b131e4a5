"""What `init` found, ready for a template."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qcsvm.core.arrays import Mask
from qcsvm.core.errors import listed
from qcsvm.core.labels import distinct
from qcsvm.data.source import DataSource
from qcsvm.experiment.init.parts import PartsFound

MOST_ROWS_FOR_KERNELS = 20_000

_HOLDOUT = 0.2
# A smaller holdout shows nothing, and takes parts that the model needs. With no mistake, 10 parts
# of a class show a rate below 26%; good parts alone must show one below 10%, which takes 30.
_LEAST_HELD_OF_EACH, _LEAST_HELD_OF_ONE = 10, 30
_MOST_FOLDS = 10
_MOST_SHARED = 0.2
_NOT_KEPT = "The data's own split is not kept, because {}. All photos are split afresh."
LEAST_GOOD, LEAST_DEFECTIVE = 4, 2


@dataclass(frozen=True)
class Draft:
    template: str
    found: str
    good: tuple[str, ...]
    values: Mapping[str, Any]
    sentences: tuple[str, ...] = ()  # for the user, on what was assumed and how to undo it


def found_line(labels: Sequence[str], noun: str, are_classes: bool = True) -> str:
    counts = Counter(labels)
    commonest = sorted(distinct(counts), key=lambda label: -counts[label])
    each = listed(f"{counts[label]:,} {label!r}" for label in commonest)
    return f"Found {len(labels):,} {noun}{f': {each}' if are_classes else ''}."


@dataclass(frozen=True)
class ValidationPlan:
    folds: int
    holdout: float
    is_lopsided: bool
    metric: str | None


def validation_for(sizes: Sequence[int], has_holdout: bool = False) -> ValidationPlan:
    """`sizes` count the independent examples of each class."""
    least = _LEAST_HELD_OF_EACH if len(sizes) > 1 else _LEAST_HELD_OF_ONE
    holdout = _HOLDOUT if _HOLDOUT * min(sizes) >= least and not has_holdout else 0
    folds = int(np.clip(min(sizes) * (1 - holdout), 2, _MOST_FOLDS))
    is_lopsided = max(sizes) > 3 * min(sizes)
    return ValidationPlan(folds, holdout, is_lopsided, "balanced_error" if is_lopsided else None)


def validation_for_photos(good: int, defective: int, has_holdout: bool) -> ValidationPlan:
    """The good parts place the limits, so each fold trains on most of them, however few defects."""
    validation = validation_for([good, defective] if defective else [good], has_holdout)
    # With a target for the good parts, settings are ranked by their AUC.
    return replace(validation, folds=int(np.clip(good, 2, _MOST_FOLDS)), metric=None)


@dataclass(frozen=True)
class SplitPlan:
    """What is left to train on, in groups, and whether the data's own split is kept."""

    good: int
    defective: int
    is_kept: bool | None  # None where the data has none
    has_holdout: bool
    sentences: tuple[str, ...]


def split_for(
    source: DataSource,
    sides: Sequence[str],
    is_good: Mask,
    parts: PartsFound,
    learns_from_good: bool,
) -> SplitPlan:
    groups = parts.groups

    def counts(among: Mask) -> tuple[int, int]:
        return len(set(groups[among & is_good])), len(set(groups[among & ~is_good]))

    is_test = np.array(sides) == "test"
    pooled = counts(np.ones(len(sides), bool))
    if not is_test.any():
        return SplitPlan(*pooled, False if any(sides) else None, False, ())
    is_clear = ~np.isin(groups, groups[is_test])
    shared = (~is_clear & ~is_test).sum() / max((~is_test).sum() * parts.share_compared, 1)
    # A manifest's split is the user's own decision.
    if shared > _MOST_SHARED and source.layout not in (None, "manifest"):
        reason = "many of its training photos show the same parts as its test photos"
        return SplitPlan(*pooled, False, False, (_NOT_KEPT.format(reason),))
    good, defective = counts(is_clear)
    if min(good, defective) >= LEAST_DEFECTIVE or (learns_from_good and good >= LEAST_GOOD):
        kept = f"The data's own {is_test.sum():,} test photos are the holdout."
        if defective < LEAST_DEFECTIVE <= pooled[1]:
            kept += " The defects are among them, so the model learns from good parts alone."
        undo = "To train on all photos, set data.published_split to false and validation.holdout"
        is_mostly_pinned = 2 * sum(map(bool, sides)) > len(sides)
        return SplitPlan(
            good, defective, True, is_mostly_pinned, (f"{kept} {undo} to {_HOLDOUT}.",)
        )
    lacking = "defects" if defective < LEAST_DEFECTIVE else "good parts"
    reason = f"its training side has too few {lacking}"
    return SplitPlan(*pooled, False, False, (_NOT_KEPT.format(reason),))
