"""Which examples a run trained on, and which it held out."""

from dataclasses import dataclass, field

import numpy as np

from qcsvm.core.arrays import Indices
from qcsvm.data.parts import Grouping


@dataclass(frozen=True)
class Partition:
    training: Indices
    folds: Indices  # of the training rows
    holdout: Indices
    # Rows that are pinned to training but share a group with the holdout. They serve nothing.
    dropped: Indices
    grouping: Grouping  # of all rows
    # The paths of photos that the holdout would hold, had corrections not dropped them.
    unusable_in_holdout: tuple[str, ...] = ()
    # Training rows that the fits of kept folds score, but never learnt from.
    newer: Indices = field(default_factory=lambda: np.empty(0, np.intp))
