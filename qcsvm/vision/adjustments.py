"""A size for one pipeline, where `data.size` sets it for all."""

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

# The level that a photo's mean is brought to. It leaves room for highlights.
MEAN_LEVEL = 100.0


Side = Annotated[int, Field(ge=1, le=8192)]


class Resizing(PictureTransform):
    kind = "resize"
    size: Size

    def of_picture(self, picture: Array) -> Array:
        return resized(picture, self.size)

    def frame_after(self, frame: Frame) -> Frame:
        return frame.resized(self.size)


class Resize(PhotoStep):
    """Resize the photos for this pipeline alone."""

    name = "resize"
    stage = Stage.PHOTO
    takes_mixed_sizes = True
    width: Side
    """In pixels."""
    height: Side
    """In pixels."""

    def fit(self, photos: Photos, seed: int) -> Resizing:
        return Resizing(size=(self.width, self.height))


Method = Literal["exposure", "gradient"]


@lru_cache(maxsize=8)
def light_basis(method: Method, height: int, width: int) -> Matrix:
    """Orthonormal columns that span the light fields to be removed, one row to a pixel."""
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].reshape(2, -1)
    fields = [np.ones_like(x)] + ([x, y] if method == "gradient" else [])
    return np.linalg.qr(np.stack(fields, axis=1))[0]


class EvenLight(PictureTransform):
    kind = "lighting"
    method: Method

    def of_picture(self, picture: Array) -> Array:
        height, width, _ = picture.shape
        basis = light_basis(self.method, height, width)
        light = (basis @ (picture.mean(axis=2, dtype=np.float64).ravel() @ basis)).clip(1)
        levels = picture * (MEAN_LEVEL / light.reshape(height, width, 1))
        return levels.astype(np.float32)


class Lighting(PhotoStep):
    """Divide each photo by the light that falls on it."""

    name = "lighting"
    stage = Stage.PHOTO
    method: Method = "exposure"
    """`exposure` takes the light as one level; `gradient` as a plane."""

    def fit(self, photos: Photos, seed: int) -> EvenLight:
        return EvenLight(method=self.method)
