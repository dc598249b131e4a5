"""A strip of another length is judged in windows of the training length.

Places, composition and the network's own positions all go by the picture as a whole, so only at
that length does a score mean what it did in training.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.defect_map import FramedMap, merged
from qcsvm.core.geometry import Frame, Size, scaling, shift, size_of


@dataclass(frozen=True)
class StripWindows:
    strip: Size
    window: Size

    @property
    def _along(self) -> int:
        """0 for x, and 1 for y."""
        return int(self.strip[0] == self.window[0])

    @property
    def _starts(self) -> list[int]:
        """Windows overlap by the strip's width, so each defect lies whole in one of them."""
        length, side = self.strip[self._along], self.window[self._along]
        beyond, step = max(length - side, 0), max(side - min(self.window), side // 2, 1)
        return [round(x) for x in np.linspace(0, beyond, 1 + math.ceil(beyond / step))]

    def pictures(self, strip: Array) -> Array:
        """A shorter strip is mirrored on."""
        length = self.strip[self._along]
        places = np.add.outer(self._starts, np.arange(self.window[self._along])) % (2 * length)
        mirrored = np.minimum(places, 2 * length - 1 - places)
        return np.stack([strip.take(each, 1 - self._along) for each in mirrored])

    def joined(self, maps: Sequence[FramedMap]) -> FramedMap:
        """From each window's map to one over the strip."""
        placed = []
        for own, start in zip(map(self._without_mirror_image, maps), self._starts, strict=True):
            corner = np.eye(2)[self._along] * start
            to_strip = scaling(*1 / np.array(self.strip)) @ shift(*corner) @ scaling(*self.window)
            placed.append(FramedMap(own.scores, Frame(to_strip, self.window).then(own.frame)))
        whole = merged(placed)
        area = Frame(shift(*whole.area[:2]) @ scaling(*whole.area[2:]), (1, 1))
        return FramedMap(whole.scores, area.resized(size_of(whole.scores)))

    def _without_mirror_image(self, own: FramedMap) -> FramedMap:
        shares = np.minimum(np.divide(self.strip, self.window), 1)
        columns, rows = np.ceil(shares * size_of(own.scores)).astype(int).tolist()
        kept = own.scores[:rows, :columns]
        # The peak stays the score, wherever it lay.
        scores = kept + (own.scores.max() - kept.max())
        return FramedMap(scores, own.frame.cropped(0, 0, columns, rows))
