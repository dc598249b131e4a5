"""What a feature step is."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, ClassVar

from qcsvm.core.arrays import Matrix
from qcsvm.core.errors import QcsvmError
from qcsvm.core.geometry import Frame, Pose
from qcsvm.core.records import Choice, Stored
from qcsvm.core.rows import Rows
from qcsvm.core.verdicts import Reason


class Stage(IntEnum):
    """A pipeline runs its steps in this order."""

    PHOTO = 0  # picture to picture
    DESCRIPTOR = 1  # picture to vector, or to a grid of tokens
    POOL = 2  # grid of tokens to vector
    COLUMN = 3  # vector to vector, fitted anew in every fold


class NoFeaturesError(QcsvmError):
    """A pipeline leaves nothing to learn from on this data, though another one may."""


@dataclass(frozen=True)
class Traced:
    """What steps have made of some rows, and for photos, where that lies in each."""

    values: Any  # `Rows`, or `PatchGrids`
    frames: tuple[Frame, ...] = ()
    # Where the part was located.
    findings: tuple[tuple[Pose, Reason], ...] = ()

    @classmethod
    def of(cls, rows: Rows) -> "Traced":
        if rows.picture is None:
            return cls(rows)
        return cls(rows, (Frame.whole((rows.picture[1], rows.picture[0])),) * len(rows))


class Transform(Stored):
    """A fitted step."""

    # Whether it says which part of a photo counts. The guard looks through the leading ones.
    selects_area: ClassVar[bool] = False

    @abstractmethod
    def apply(self, rows: Rows) -> Any:
        """Gives `Rows`, except that `tokens` gives `PatchGrids`."""

    def frame_after(self, frame: Frame) -> Frame:
        """The area that its result covers, as far as that is the same for all photos."""
        return frame

    def traced(self, before: Traced) -> Traced:
        frames = tuple(map(self.frame_after, before.frames))
        return replace(before, values=self.apply(before.values), frames=frames)


class Step(Choice):
    stage: ClassVar[Stage]
    takes_mixed_sizes: ClassVar[bool] = False


class ColumnStep(Step):
    """A step from vectors to vectors. It may use labels, so it is fitted anew in every fold."""

    stage = Stage.COLUMN
    # Whether its transform makes a new matrix, instead of a view of the one that folds share.
    copies: ClassVar[bool] = False

    @abstractmethod
    def fit(self, rows: Rows, targets: Matrix) -> Transform:
        """Fit the step on training rows, with targets of the shape (rows, outputs)."""


def apply_all(transforms: Iterable[Transform], rows: Rows) -> Rows:
    for transform in transforms:
        rows = transform.apply(rows)
    return rows


class SharedSteps:
    """Some rows on their way through the branches of a model. Common steps are run once."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._done: dict[tuple[int, ...], Traced] = {(): Traced.of(rows)}

    @classmethod
    def of(cls, rows: "Rows | SharedSteps") -> "SharedSteps":
        return rows if isinstance(rows, SharedSteps) else cls(rows)

    def after(self, transforms: Sequence[Transform]) -> Traced:
        if (key := tuple(map(id, transforms))) not in self._done:
            self._done[key] = transforms[-1].traced(self.after(transforms[:-1]))
        return self._done[key]


def fit_columns(steps: Sequence[ColumnStep], rows: Rows, targets: Matrix) -> tuple[Transform, ...]:
    transforms: list[Transform] = []
    for step in steps:
        if transforms:
            rows = transforms[-1].apply(rows)
        transforms.append(step.fit(rows, targets))
    return tuple(transforms)
