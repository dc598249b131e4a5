"""A region of interest."""

from pydantic import NonNegativeInt

from qcsvm.core.arrays import Array, Matrix
from qcsvm.core.errors import ConfigError
from qcsvm.core.geometry import Frame
from qcsvm.core.records import Count
from qcsvm.data.photos import Photos
from qcsvm.features.base import PictureTransform, Stage, Step


class Region(PictureTransform):
    kind = "crop"
    selects_area = True
    left: NonNegativeInt
    top: NonNegativeInt
    width: Count
    height: Count

    def of_picture(self, picture: Array) -> Array:
        return picture[self.top : self.top + self.height, self.left : self.left + self.width]

    def frame_after(self, frame: Frame) -> Frame:
        return frame.cropped(self.left, self.top, self.width, self.height)


class Crop(Step):
    """Keep a rectangle, in pixels of the photo after `data.size`."""

    name = "crop"
    stage = Stage.PHOTO
    left: NonNegativeInt = 0
    """Columns to skip."""
    top: NonNegativeInt = 0
    """Rows to skip."""
    width: Count
    """Columns to keep."""
    height: Count
    """Rows to keep."""

    def fit(self, rows: Photos, targets: Matrix) -> Region:
        assert rows.picture is not None
        height, width, _ = rows.picture
        right, bottom = self.left + self.width, self.top + self.height
        if right > width or bottom > height:
            raise ConfigError(
                f"crop reaches to {right}×{bottom}, but the photos are {width}×{height} there. "
                "It counts pixels after data.size and any earlier step."
            )
        return Region(**self.parameters())
