"""What a feature step is."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.cache import content_hash
from qcsvm.core.geometry import Frame, size_of
from qcsvm.core.rows import Rows, stacked
from qcsvm.core.steps import Step, Traced, Transform
from qcsvm.data.photos import Photos, mask_in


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


class PhotoStep(Step):
    """A step on photos. It uses no labels, so it is fitted only once, on all training photos."""

    is_costly_to_fit: ClassVar[bool] = False

    @abstractmethod
    def fit(self, photos: Any, seed: int) -> Transform:
        """Fit the step on `Photos`, or on `PatchGrids` if it follows the step `tokens`."""


def photos_after(transforms: Iterable[Transform], photos: Photos) -> Photos:
    for transform in transforms:
        if isinstance(transform, PictureTransform):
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
