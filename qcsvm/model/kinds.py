"""Naming the kind of a defect, such as a scratch or a dent. The kind never affects the verdict."""

import zlib
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.defect_map import DefectMap
from qcsvm.core.labels import label_key, predicted_classes
from qcsvm.core.learner import Predictor
from qcsvm.core.records import Stored
from qcsvm.core.rows import Rows
from qcsvm.core.text import leading_number

# A defect is described by three mean tokens, each over this many of the most suspect patches.
TOP_PATCH_COUNTS = (2, 8, 32)
# The classifier is trained to give the right kind +1 and the others -1. It is sure of a kind whose
# output is positive, and ahead of every other kind's by this much.
_SURE_LEAD = 0.5
# Users choose numbers below this range. Its end fits a controller's signed 16-bit integer.
_DERIVED_NUMBERS = range(1000, 2**15)


def kind_number(name: str) -> int:
    """Return the number by which a controller knows a kind of defect. It is never 0.

    A name that begins with a number from 1 to 999, as `3-scratch` does, has that number. Any other
    gets one from its checksum. So a number never changes when a model learns further kinds.
    """
    if (chosen := leading_number(name)) and chosen < _DERIVED_NUMBERS.start:
        return chosen
    checksum = zlib.crc32(label_key(name).encode("utf-8", "replace"))
    return _DERIVED_NUMBERS[checksum % len(_DERIVED_NUMBERS)]


class KindGuess(NamedTuple):
    """The likeliest kind of one defect, and whether it is clearly likelier than all others."""

    name: str = ""
    is_sure: bool = False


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

    def kinds_of(self, described: Rows, is_asked: Mask | None = None) -> list[KindGuess]:
        """Name the defect in each row that `is_asked` selects, and give the others no name."""
        rows = np.arange(len(described)) if is_asked is None else np.flatnonzero(is_asked)
        guesses = [KindGuess()] * len(described)
        if len(rows):
            outputs = self.predictor.outputs(described.take(rows))
            # With two kinds there is one output, which speaks for the second and against the first.
            by_kind = outputs if outputs.shape[1] > 1 else np.hstack([-outputs, outputs])
            second, best = np.sort(by_kind, axis=1)[:, -2:].T
            is_sure = (best > 0) & (best - second >= _SURE_LEAD)
            for row, place, sure in zip(rows, predicted_classes(outputs), is_sure, strict=True):
                guesses[row] = KindGuess(self.names[place], bool(sure))
        return guesses
