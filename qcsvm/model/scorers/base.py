"""What a scorer is, and how its raw score is put on the scale that all share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.records import Positive, Stored
from qcsvm.features.patch_grid import PatchGrid

# Tokens are stored in float16, so smaller distances are rounding.
LEAST_DISTANCE = 1e-3


@dataclass(frozen=True, eq=False)
class ScorerResult:
    score: float
    patches: Array  # the map: a value for each token, on the scale of the score

    @classmethod
    def of_highest(cls, patches: Array, count: int) -> "ScorerResult":
        return cls(mean_of_highest(patches, count), patches)

    @classmethod
    def of_whole(cls, score: float, grid: PatchGrid) -> "ScorerResult":
        return cls(score, np.full(len(grid.tokens), score, np.float32))


class Scorer(Stored):
    """Its `kind` is its name. A higher score is more suspect."""

    @abstractmethod
    def result(self, grid: PatchGrid) -> ScorerResult: ...


class Calibrator(Stored):
    """From a raw score to robust deviations of good parts that the scorer was not trained on."""

    kind = "calibrator"
    centre: float = 0.0
    spread: Positive = 1.0
    # Distances are skewed, and their logarithms far less so.
    is_logarithmic: bool = False

    def deviations(self, raw: Any) -> Any:
        levels = np.log(np.maximum(raw, LEAST_DISTANCE)) if self.is_logarithmic else raw
        return (levels - self.centre) / self.spread


def mean_of_highest(values: Array, count: int) -> float:
    return float(np.sort(values)[-count:].mean(dtype=np.float64))
