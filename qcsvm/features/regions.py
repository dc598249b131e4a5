"""The steps that say which part of a photo counts: leading crops, and areas to ignore.

The guard, the maps and the export look through them, so that nothing outside alarms or misleads.
"""

from collections.abc import Iterable
from itertools import takewhile

from pydantic import NonNegativeInt

from qcsvm.core.arrays import Array, Mask, Matrix
from qcsvm.core.errors import ConfigError
from qcsvm.core.records import Count
from qcsvm.data.photos import Photos
from qcsvm.features.base import PhotoTransform, Stage, Step, Transform
from qcsvm.features.crop import Region
from qcsvm.features.resize import Resizing

# Left, top, width and height, in pixels.
Rectangle = tuple[NonNegativeInt, NonNegativeInt, Count, Count]
BLANK_LEVEL = 128


class Blanking(PhotoTransform):
    kind = "ignore"
    areas: tuple[Rectangle, ...]

    def of_picture(self, picture: Array) -> Array:
        return self._filled(picture, BLANK_LEVEL)

    def of_mask(self, mask: Mask) -> Mask:
        return self._filled(mask, 0)

    def _filled(self, planes: Array, level: int) -> Array:
        planes = planes.copy()
        for left, top, width, height in self.areas:
            planes[top : top + height, left : left + width] = level
        return planes


class Ignore(Step):
    """Paint a view's areas to ignore in one gray. A config asks for it under `views`."""

    name = "ignore"
    stage = Stage.PHOTO
    areas: tuple[Rectangle, ...]

    def fit(self, rows: Photos, targets: Matrix) -> Blanking:
        assert rows.picture is not None
        height, width, _ = rows.picture
        for area in self.areas:
            if area[0] >= width or area[1] >= height:
                raise ConfigError(
                    f"The area to ignore {list(area)} lies outside the photos of {width}×{height}. "
                    "It counts pixels after any size is applied."
                )
        return Blanking(areas=self.areas)


def leading_crops(transforms: Iterable[Transform]) -> list[PhotoTransform]:
    leading = takewhile(lambda transform: isinstance(transform, Region | Blanking), transforms)
    return [transform for transform in leading if isinstance(transform, PhotoTransform)]


def cropped_area(
    transforms: Iterable[Transform], size: tuple[int, int]
) -> tuple[float, float, float, float]:
    """What all crops leave of a photo of this size: left, top, width and height as shares of it."""
    left, top, width, height = 0.0, 0.0, 1.0, 1.0
    for transform in transforms:
        if isinstance(transform, Resizing):
            size = transform.size
        elif isinstance(transform, Region):
            across, down = width / size[0], height / size[1]
            left, top = left + across * transform.left, top + down * transform.top
            size = transform.width, transform.height
            width, height = across * size[0], down * size[1]
    return left, top, width, height
