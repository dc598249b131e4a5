"""What a feature step is."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from typing import Any, ClassVar

from qcsvm.core.arrays import Array, Mask, Matrix
from qcsvm.core.cache import content_hash
from qcsvm.core.errors import QcsvmError
from qcsvm.core.geometry import Frame, Pose, size_of
from qcsvm.core.records import Choice, Stored
from qcsvm.core.rows import Rows, stacked
from qcsvm.core.verdicts import Reason
from qcsvm.data.photos import Photos, mask_in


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

    def over(self, photos: Photos) -> Photos:
        """The pictures that it makes, each when it is asked for; or the same, if it makes none."""
        return photos


class PhotoTransform(Transform):
    """It takes one picture at a time, so no result depends on the rest of a batch."""

    @abstractmethod
    def of_picture(self, picture: Array) -> Array:
        """From (height, width, channels) to another picture, or to a vector."""

    def apply(self, rows: Rows) -> Rows:
        return stacked(map(self.of_picture, rows.pictures()), len(rows))


class PictureTransform(PhotoTransform):
    """From a picture to a picture, and the affine map between them."""

    # Whether the map depends on what the picture shows. `framed` then gives it.
    follows_content: ClassVar[bool] = False

    def framed(self, picture: Array) -> tuple[Array, Frame]:
        """The new picture, and its frame in this one."""
        return self.of_picture(picture), self.frame_after(Frame.whole(size_of(picture)))

    def of_mask(self, frame: Frame, mask: Mask) -> Mask:
        return mask_in(frame, mask)

    def traced(self, before: Traced) -> Traced:
        if not self.follows_content:
            return super().traced(before)
        pictures, own = zip(*map(self.framed, before.values.pictures()), strict=True)
        frames = tuple(map(Frame.then, before.frames, own))
        return replace(before, values=stacked(pictures, len(pictures)), frames=frames)

    def over(self, photos: Photos) -> Photos:
        def read(number: int) -> Array:
            return self.of_picture(photos.read(number))

        @cache
        def frame_of(number: int) -> Frame:
            if self.follows_content:
                return self.framed(photos.read(number))[1]
            return self.frame_after(Frame.whole(photos.size(number)))

        sizes = [self.frame_after(Frame.whole(size)).size for size in photos.sizes]
        keys = photos.keys_after(content_hash(self))
        if (outline := photos.outline) is not None:
            outline = self.of_mask(self.frame_after(Frame.whole(size_of(outline))), outline)
        return replace(photos.changed(read, frame_of, keys, sizes, self.of_mask), outline=outline)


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


def photos_after(transforms: Iterable[Transform], photos: Photos) -> Photos:
    for transform in transforms:
        photos = transform.over(photos)
    return photos


def frames_after(transforms: Sequence[Transform], photos: Photos) -> list[Frame]:
    """What `traced` would give, without computing any feature."""
    pictures = photos_after(transforms, photos)
    frames = [pictures.frame(row) for row in range(len(photos))]
    for transform in transforms:
        if not isinstance(transform, PictureTransform):
            frames = list(map(transform.frame_after, frames))
    return frames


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
