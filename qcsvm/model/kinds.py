"""Naming the kind of a defect, such as a scratch or a dent. The kind never affects the verdict."""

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

# A defect is described by three mean tokens, each over this many of the most suspect patches.
TOP_PATCH_COUNTS = (2, 8, 32)


def descriptions(features: Any, maps: Sequence[DefectMap] | None) -> Rows:
    """Return a feature vector for each photo from which to tell the kind of its defect.

    Features that are vectors already stay as they are. A grid of patch tokens is reduced to the
    mean tokens of the patches that score highest on the photo's defect map.
    """
    if isinstance(features, Rows):
        return features
    assert maps is not None
    return Rows(
        np.stack([_described(features.one(row), defect_map) for row, defect_map in enumerate(maps)])
    )


def _described(grid: Any, defect_map: DefectMap) -> Array:
    order = np.argsort(-defect_map.scores.ravel()[grid.cells], kind="stable")
    means = (
        grid.tokens[order[:count]].mean(axis=0, dtype=np.float32) for count in TOP_PATCH_COUNTS
    )
    return np.concatenate(list(means))


class KindClassifier(Stored):
    """A classifier that names the kind of a defect, as one of the labels seen in training."""

    kind = "kinds"
    names: Annotated[tuple[str, ...], Field(min_length=2)]
    predictor: Predictor

    def kinds_of(self, described: Rows, is_asked: Mask | None = None) -> list[str]:
        """Name the defect in each row that `is_asked` selects, and give "" for the others."""
        rows = np.arange(len(described)) if is_asked is None else np.flatnonzero(is_asked)
        kinds = np.full(len(described), "", object)
        if len(rows):
            numbers = predicted_classes(self.predictor.outputs(described.take(rows)))
            kinds[rows] = np.array(self.names, object)[numbers]
        return kinds.tolist()
