"""From a grid of tokens to one vector, for the learners that judge a photo as a whole."""

from typing import Any, Literal

import numpy as np

from qcsvm.core.arrays import Matrix
from qcsvm.core.rows import Rows, stacked
from qcsvm.features.base import Stage, Step, Transform

Pooling = Literal["mean", "mean_max", "all"]
# How many of a summary's statistics each takes; the class token comes first.
STATISTICS = {"mean": 2, "mean_max": 3, "all": 5}


class Pooler(Transform):
    kind = "pool"
    pooling: Pooling

    def apply(self, rows: Any) -> Rows:
        """Takes `PatchGrids`."""
        count = STATISTICS[self.pooling]
        summaries = (rows.one(row).summary[:, :count] for row in range(len(rows)))
        return stacked((summary.astype(np.float32).ravel() for summary in summaries), len(rows))


class Pool(Step):
    """Describe each photo by its tokens as a whole. It follows `tokens`."""

    name = "pool"
    stage = Stage.POOL
    pooling: Pooling = "all"
    """Over the places in the photo; `all` adds the minimum and the deviation."""

    def fit(self, rows: Any, targets: Matrix) -> Pooler:
        return Pooler(pooling=self.pooling)
