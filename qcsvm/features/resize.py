"""A size for one pipeline, where `data.size` sets it for all."""

from typing import Annotated

from pydantic import Field

from qcsvm.core.arrays import Array, Matrix
from qcsvm.core.geometry import Frame
from qcsvm.data.images import Size, resized
from qcsvm.data.photos import Photos
from qcsvm.features.base import PictureTransform, Stage, Step

Side = Annotated[int, Field(ge=1, le=8192)]


class Resizing(PictureTransform):
    kind = "resize"
    size: Size

    def of_picture(self, picture: Array) -> Array:
        return resized(picture, self.size)

    def frame_after(self, frame: Frame) -> Frame:
        return frame.resized(self.size)


class Resize(Step):
    """Resize the photos for this pipeline alone."""

    name = "resize"
    stage = Stage.PHOTO
    takes_mixed_sizes = True
    width: Side
    """In pixels."""
    height: Side
    """In pixels."""

    def fit(self, rows: Photos, targets: Matrix) -> Resizing:
        return Resizing(size=(self.width, self.height))
