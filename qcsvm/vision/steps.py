"""The base classes of the steps that work on photos, and of the transforms that they fit.

A step is what a config names. Fitting it gives a transform, which is what a model stores.
"""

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
    """A fitted step that takes one picture at a time, so no result depends on the batch."""

    @abstractmethod
    def of_picture(self, picture: Array) -> Array:
        """Turn one (height, width, channels) picture into another picture, or into a vector."""

    def apply(self, rows: Rows) -> Rows:
        return stacked(map(self.of_picture, rows.pictures()), len(rows))


class PictureTransform(PhotoTransform):
    """A fitted step that turns a picture into a picture, and tracks where its pixels move."""

    # True if the pixels' movement depends on what the picture shows. `framed` then finds it.
    follows_content: ClassVar[bool] = False

    def framed(self, picture: Array) -> tuple[Array, Frame]:
        """Return the transformed picture, and the affine map from its pixels to the input's."""
        return self.of_picture(picture), self.frame_after(Frame.whole(size_of(picture)))

    def of_mask(self, frame: Frame, mask: Mask) -> Mask:
        """Transform a mask of the input picture, given the output's frame in that picture."""
        return mask_in(frame, mask)

    def traced(self, before: Traced) -> Traced:
        if not self.follows_content:
            return super().traced(before)
        pictures, step_frames = zip(*map(self.framed, before.values.pictures()), strict=True)
        frames = tuple(map(Frame.then, before.frames, step_frames))
        return replace(before, values=stacked(pictures, len(pictures)), frames=frames)

    def over(self, photos: Photos) -> Photos:
        """Return the photos with this transform applied to each as it is read."""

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
    """A step that works on photos. It uses no labels, so it is fitted once for all folds."""

    # The fitted transform of a costly step is kept in the cache.
    is_costly_to_fit: ClassVar[bool] = False

    @abstractmethod
    def fit(self, photos: Any, seed: int) -> Transform:
        """Fit the step on `Photos`, or on `PatchGrids` if it follows the step `tokens`."""


def photos_after(transforms: Iterable[Transform], photos: Photos) -> Photos:
    """Return the photos as they look after those transforms that give pictures."""
    for transform in transforms:
        if isinstance(transform, PictureTransform):
            photos = transform.over(photos)
    return photos


def frames_after(transforms: Sequence[Transform], photos: Photos) -> list[Frame]:
    """Return where each transformed photo lies in its original, without computing features."""
    pictures = photos_after(transforms, photos)
    frames = [pictures.frame(row) for row in range(len(photos))]
    for transform in transforms:
        if not isinstance(transform, PictureTransform):
            frames = list(map(transform.frame_after, frames))
    return frames
