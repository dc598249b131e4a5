"""What a feature step is."""

from abc import abstractmethod
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, ClassVar

from qcsvm.core.arrays import Array, Mask, Matrix
from qcsvm.core.errors import QcsvmError
from qcsvm.core.records import Choice, Stored
from qcsvm.core.rows import Rows, stacked


class Stage(IntEnum):
    """A pipeline runs its steps in this order."""

    PHOTO = 0  # picture to picture
    DESCRIPTOR = 1  # picture to vector, or to a grid of tokens
    POOL = 2  # grid of tokens to vector
    COLUMN = 3  # vector to vector, fitted anew in every fold


class NoFeaturesError(QcsvmError):
    """A pipeline leaves nothing to learn from on this data, though another one may."""


class Transform(Stored):
    """A fitted step."""

    @abstractmethod
    def apply(self, rows: Rows) -> Any:
        """Gives `Rows`, except that `tokens` gives `PatchGrids`."""


class PhotoTransform(Transform):
    """It takes one picture at a time, so no result depends on the rest of a batch."""

    @abstractmethod
    def of_picture(self, picture: Array) -> Array:
        """From (height, width, channels) to another picture, or to a vector."""

    def apply(self, rows: Rows) -> Rows:
        return stacked(map(self.of_picture, rows.pictures()), len(rows))

    def of_mask(self, mask: Mask) -> Mask:
        """Where a mask's defects lie afterwards, up to a change of size."""
        return mask


class Step(Choice):
    stage: ClassVar[Stage]
    is_costly_to_fit: ClassVar[bool] = False
    takes_mixed_sizes: ClassVar[bool] = False
    # Whether its transform makes a new matrix, instead of a view of the one that folds share.
    copies: ClassVar[bool] = False

    @abstractmethod
    def fit(self, rows: Any, targets: Matrix) -> Transform:
        """Steps of the last stage are given `Rows` and labels; the others `Photos` alone."""


def apply_all(transforms: Iterable[Transform], rows: Rows) -> Rows:
    for transform in transforms:
        rows = transform.apply(rows)
    return rows
