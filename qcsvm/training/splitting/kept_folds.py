"""Keeping an earlier run's folds, so that their fits serve again.

Those fits then score the newer photos without having learnt any of them. The saved model always
learns from all.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import NonNegativeInt

from qcsvm.core.arrays import Mask, Vector
from qcsvm.core.progress import log
from qcsvm.core.records import Record, fingerprint
from qcsvm.data.dataset import Dataset
from qcsvm.data.splits import stratified_split
from qcsvm.training.config.config import Config
from qcsvm.training.results.partition import Partition

_MOST_NEWER = 0.2  # of the training photos
# The limits lie in the good photos' upper tail. Newer ones may raise it by so many deviations.
_TAIL, _MOST_RISE = (0.95, 1.0), 0.1


def may_keep_folds(config: Config) -> bool:
    """Where there is one setting, on tokens. A grid's fits would fill the cache."""
    learners, is_alone = config.all_learners(), len(config.pipelines()) == 1
    is_alone = is_alone and len(learners) == 1 and learners[0].takes_tokens
    return is_alone and not config.validation.learning_curve


class FoldRecord(Record):
    """By the hashes of a run's training photos."""

    setting: str
    folds: dict[str, NonNegativeInt]
    learnt: dict[str, int]  # the class of each photo that the folds' fits learnt from

    @classmethod
    def of(cls, config: Config, dataset: Dataset, partition: Partition) -> Self:
        hashes = [dataset.hashes[row] for row in partition.training]
        learnt = np.setdiff1d(partition.training, partition.newer)
        return cls(
            setting=_setting_of(config),
            folds=dict(zip(hashes, partition.folds.tolist(), strict=True)),
            learnt={dataset.hashes[row]: int(dataset.classes[row]) for row in learnt},
        )


def _setting_of(config: Config) -> str:
    validation = config.validation
    return fingerprint(config.pipelines(), config.all_learners(), validation.folds, validation.seed)


def with_earlier_folds(
    partition: Partition, dataset: Dataset, config: Config, path: Path
) -> Partition:
    """Unchanged, unless all that happened since is that a few good photos were added."""
    record = None
    with suppress(OSError, ValueError):
        record = FoldRecord.model_validate_json(path.read_bytes())
    if not (record and record.setting == _setting_of(config)):
        return partition
    rows = partition.training
    hashes, classes = [dataset.hashes[row] for row in rows], dataset.classes[rows]
    is_newer = np.array([each not in record.learnt for each in hashes])
    learnt = set(compress(zip(hashes, classes.tolist(), strict=True), ~is_newer))
    if learnt != record.learnt.items() or classes[is_newer].any() or is_newer.mean() > _MOST_NEWER:
        return partition
    groups = partition.grouping.groups[rows]
    before = np.array([record.folds.get(each, -1) for each in hashes])
    of_group = np.full(groups.max() + 1, -1)
    np.maximum.at(of_group, groups, before)
    folds, count = of_group[groups], int(partition.folds.max()) + 1
    # Parts of different folds have turned out to be one.
    if (folds != before)[before >= 0].any() or set(before[~is_newer]) != set(range(count)):
        return partition
    if (is_new := folds < 0).any():
        strata = classes[is_new], classes[is_new], groups[is_new]
        folds[is_new] = stratified_split(*strata, [1] * count, config.validation.seed)
    if is_newer.any():
        log.info("The folds are those of the earlier run, and score the newer good photos too.")
    return replace(partition, folds=folds, newer=rows[is_newer])


def newer_photos_differ(scores: Vector, is_good: Mask, is_newer: Mask) -> bool:
    """Whether they show something that the kept fits lack, and so would loosen the limits."""
    with_them, without = (np.quantile(scores[x], _TAIL) for x in (is_good, is_good & ~is_newer))
    return bool((with_them - without).max() > _MOST_RISE)
