"""Undoing changes of exposure, and light that falls off across the photo."""

from functools import lru_cache
from typing import Literal

import numpy as np

from qcsvm.core.arrays import Array, Matrix
from qcsvm.data.photos import Photos
from qcsvm.features.base import PictureTransform, Stage, Step

# The level that a photo's mean is brought to. It leaves room for highlights.
MEAN_LEVEL = 100.0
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


class Lighting(Step):
    """Divide each photo by the light that falls on it."""

    name = "lighting"
    stage = Stage.PHOTO
    method: Method = "exposure"
    """`exposure` takes the light as one level; `gradient` as a plane."""

    def fit(self, rows: Photos, targets: Matrix) -> EvenLight:
        return EvenLight(method=self.method)
