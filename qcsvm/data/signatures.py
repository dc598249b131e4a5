"""The few kilobytes of a photo by which its copies are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from operator import truediv
from typing import Self

import numpy as np
from pydantic import model_validator

from qcsvm.core.arrays import Array, slices
from qcsvm.core.records import Stored, StoredIntegers
from qcsvm.core.threads import ordered_map
from qcsvm.data.photos import reduced
from qcsvm.data.store import PhotoStore

_TEXTURE_AREA = 240 * 240
SHADING_SIDE, _CONTRAST_SIDE = 24, 8
# A photo that is this much higher than wide is laid on its side, so its quarter turns lie alike.
OBLONG = 1.1
_CONTRAST_STEPS = 20
_MOST_CHANNELS = 4  # that OpenCV resizes at once
# Beyond this, data.size has taken the detail of one direction, as from an oblong's quarter turn.
_MOST_STRETCH = 3


@dataclass(frozen=True)
class Signature:
    size: tuple[int, int]  # the file's width and height
    shape: tuple[int, int]  # the texture's rows and columns
    # Where the photo is brighter than around it, a bit each. No exposure changes that, and faint
    # grain counts as much as the edges that all parts share.
    bits: Array
    shading: Array  # gray levels
    contrast: Array  # of the texture, on a logarithmic scale

    @classmethod
    def of_several(cls, pictures: Sequence[Array], size: tuple[int, int]) -> list["Signature"]:
        """Up to four of one shape. They are the channels of one picture, which saves calls."""
        from qcsvm.core.opencv import cv2

        def area_means(planes: Array, width: int, height: int) -> Array:
            return cv2.resize(planes, (width, height), interpolation=cv2.INTER_AREA)

        planes = [picture.astype(np.float32) for picture in pictures]
        gray: Array = cv2.merge(
            [cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) if x.shape[2] == 3 else x for x in planes]
        )
        if size[1] > OBLONG * size[0]:
            gray, size = cv2.transpose(gray), size[::-1]
        area = gray.shape[0] * gray.shape[1]
        # In the file's proportions, which data.size may have changed.
        scale = (min(area, _TEXTURE_AREA) / (size[0] * size[1])) ** 0.5
        width, height = (max(round(scale * side), 1) for side in size)
        # Smoothed before it shrinks, or a weave gives a moiré that any shift changes.
        smooth = cv2.GaussianBlur(gray, (0, 0), 0.8 * (area / (width * height)) ** 0.5)
        smooth = area_means(smooth, width, height)
        # Straight edges and stripes, which tell no part from another, have no such contrast.
        corners = area_means(np.abs(cv2.Sobel(smooth, -1, 1, 1)), _CONTRAST_SIDE, _CONTRAST_SIDE)
        cell = [side // SHADING_SIDE | 1 for side in (width, height)]
        shading = area_means(cv2.blur(smooth, cell), SHADING_SIDE, SHADING_SIDE)
        levels = shading, _CONTRAST_STEPS * np.log1p(100 * corners)
        is_brighter = np.atleast_3d(smooth > cv2.blur(smooth, (7, 7)))
        bits = np.packbits(np.moveaxis(is_brighter, 2, 0).reshape(len(pictures), -1), axis=1)
        fields = zip(bits, *(cv2.split(cv2.convertScaleAbs(each)) for each in levels), strict=True)
        return [cls(size, (height, width), *own) for own in fields]

    def texture(self) -> Array:
        bits = np.unpackbits(self.bits, count=self.shape[0] * self.shape[1])
        return bits.reshape(self.shape) - np.float32(0.5)

    def linear_contrast(self) -> Array:
        return np.exp(self.contrast / np.float32(_CONTRAST_STEPS))


def signatures_of(store: PhotoStore) -> list[Signature]:
    photos = store.photos()

    def read(row: int) -> Array:
        stretches = list(map(truediv, photos.size(row), store.facts[row].source_size))
        if max(stretches) > _MOST_STRETCH * min(stretches):
            return reduced(store.unresized(row))
        return photos.read_reduced(row) if photos.read_reduced else reduced(photos.read(row))

    def batch(part: slice) -> list[Signature]:
        facts, signatures = store.facts, []
        rows = range(part.start, part.stop)
        for (_, size), alike in groupby(rows, lambda x: (facts[x].shape, facts[x].source_size)):
            pictures = map(read, alike)
            while some := list(islice(pictures, _MOST_CHANNELS)):
                signatures += Signature.of_several(some, size)
        return signatures

    return list(chain(*ordered_map(batch, slices(len(photos), 64), store.jobs)))


class StoredSignatures(Stored):
    """Those of one view's training photos, end to end."""

    kind = "signatures"
    view: str
    sizes: StoredIntegers  # four for each photo: its `size`, and then its `shape`
    bits: StoredIntegers
    shadings: StoredIntegers
    contrasts: StoredIntegers

    @classmethod
    def of(cls, view: str, signatures: Sequence[Signature]) -> Self:
        return cls(
            view=view,
            sizes=np.array([(*each.size, *each.shape) for each in signatures], np.int32).ravel(),
            bits=np.concatenate([each.bits for each in signatures]),
            shadings=np.ravel([each.shading for each in signatures]),
            contrasts=np.ravel([each.contrast for each in signatures]),
        )

    @model_validator(mode="after")
    def _fit_one_another(self) -> Self:
        count = len(lengths := self._lengths())
        expected = lengths.sum(), count * SHADING_SIDE**2, count * _CONTRAST_SIDE**2
        arrays = self.bits, self.shadings, self.contrasts
        if self.sizes.min() < 1 or tuple(map(len, arrays)) != expected:
            raise ValueError("the signatures do not have their sizes")
        return self

    def is_of(self, view: str) -> bool:
        return self.view.casefold() in ("", view.casefold())

    def _lengths(self) -> Array:
        return (self.sizes.reshape(-1, 4)[:, 2:].prod(axis=1) + 7) // 8

    def unpacked(self) -> list[Signature]:
        fields = zip(
            self.sizes.reshape(-1, 4).tolist(),
            np.split(self.bits.astype(np.uint8), self._lengths().cumsum()[:-1]),
            self.shadings.reshape(-1, SHADING_SIDE, SHADING_SIDE),
            self.contrasts.reshape(-1, _CONTRAST_SIDE, _CONTRAST_SIDE),
            strict=True,
        )
        return [
            Signature((w, h), (rows, columns), *rest) for (w, h, rows, columns), *rest in fields
        ]
