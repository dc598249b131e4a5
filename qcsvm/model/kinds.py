"""Naming the kind of a defect. It has no say in the verdict."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.defect_map import DefectMap
from qcsvm.core.labels import predicted_classes
from qcsvm.core.learner import Predictor
from qcsvm.core.records import Stored
from qcsvm.core.rows import Rows

# How many of the most suspect places each part of a description averages.
PLACES = (2, 8, 32)


def descriptions(features: Any, maps: Sequence[DefectMap] | None) -> Rows:
    """Vectors stay as they are. Of a grid of tokens, what counts is where the defect is."""
    if isinstance(features, Rows):
        return features
    assert maps is not None
    return Rows(np.stack([_described(features.one(row), each) for row, each in enumerate(maps)]))


def _described(grid: Any, defect_map: DefectMap) -> Array:
    order = np.argsort(-defect_map.scores.ravel()[grid.cells], kind="stable")
    means = (grid.tokens[order[:count]].mean(axis=0, dtype=np.float32) for count in PLACES)
    return np.concatenate(list(means))


class KindClassifier(Stored):
    kind = "kinds"
    names: Annotated[tuple[str, ...], Field(min_length=2)]
    predictor: Predictor

    def kinds_of(self, described: Rows, is_asked: Mask | None = None) -> list[str]:
        """Empty for the rows that are not asked for."""
        rows = np.arange(len(described)) if is_asked is None else np.flatnonzero(is_asked)
        kinds = np.full(len(described), "", object)
        if len(rows):
            numbers = predicted_classes(self.predictor.outputs(described.take(rows)))
            kinds[rows] = np.array(self.names, object)[numbers]
        return kinds.tolist()
