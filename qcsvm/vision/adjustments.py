"""The `resize` and `lighting` steps, which change a photo's size and even out its brightness."""

from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Array, Matrix
from qcsvm.core.geometry import Frame
from qcsvm.core.steps import Stage
from qcsvm.data.images import Size, resized
from qcsvm.data.photos import Photos
from qcsvm.vision.steps import PhotoStep, PictureTransform

# The gray level that `lighting` gives a photo's mean, which leaves room for highlights.
# Stored models depend on it, so it must never change.
MEAN_LEVEL = 100.0

Side = Annotated[int, Field(ge=1, le=8192)]
Method = Literal["exposure", "gradient"]


class Resizing(PictureTransform):
    """The fitted `resize` step, which scales a picture to `size`: (width, height) in pixels."""

    kind = "resize"
    size: Size

    def of_picture(self, picture: Array) -> Array:
        return resized(picture, self.size)

    def frame_after(self, frame: Frame) -> Frame:
        return frame.resized(self.size)


class Resize(PhotoStep):
    """Resize the photos for this pipeline alone, whereas `data.size` resizes them for all."""

    name = "resize"
    stage = Stage.PHOTO
    takes_mixed_sizes = True
    width: Side
    """The new width, in pixels."""
    height: Side
    """The new height, in pixels."""

    def fit(self, photos: Photos, seed: int) -> Resizing:
        return Resizing(size=(self.width, self.height))


@lru_cache(maxsize=8)
def light_basis(method: Method, height: int, width: int) -> Matrix:
    """Return an orthonormal basis of the patterns of illumination that a method removes.

    Its shape is (height · width, patterns). `exposure` has only a constant pattern, and `gradient`
    adds a horizontal and a vertical ramp.
    """
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].reshape(2, -1)
    fields = [np.ones_like(x)] + ([x, y] if method == "gradient" else [])
    return np.linalg.qr(np.stack(fields, axis=1))[0]


class EvenLight(PictureTransform):
    """The fitted `lighting` step, which divides a picture by its estimated illumination."""

    kind = "lighting"
    method: Method

    def of_picture(self, picture: Array) -> Array:
        height, width, _ = picture.shape
        basis = light_basis(self.method, height, width)
        light = (basis @ (picture.mean(axis=2, dtype=np.float64).ravel() @ basis)).clip(1)
        levels = picture * (MEAN_LEVEL / light.reshape(height, width, 1))
        return levels.astype(np.float32)


class Lighting(PhotoStep):
    """Even out the brightness, by dividing each photo by its estimated illumination."""

    name = "lighting"
    stage = Stage.PHOTO
    method: Method = "exposure"
    """`exposure` corrects the overall brightness; `gradient` also corrects a linear falloff."""

    def fit(self, photos: Photos, seed: int) -> EvenLight:
        return EvenLight(method=self.method)
