"""How suspect each place of a photo is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Mask

Box = tuple[int, int, int, int]  # left, top, right and bottom, in pixels
_MOST_BOXES = 20
_MOST_CELLS_ALONG = 512


@dataclass(frozen=True, eq=False)
class DefectMap:
    # An even grid over the picture that the steps were given, on the scale of the photo's score:
    # a place at or above the threshold looks defective.
    scores: Array
    # The left, top, width and height of that picture, as shares of the whole photo.
    area: tuple[float, float, float, float] = (0.0, 0.0, 1.0, 1.0)

    def _pixel(self, row: float, column: float, size: tuple[int, int]) -> tuple[float, float]:
        (left, top, width, height), (down, across) = self.area, self.scores.shape
        return size[0] * (left + width * column / across), size[1] * (top + height * row / down)

    def peak(self, size: tuple[int, int]) -> tuple[int, int]:
        """The most suspect pixel (x, y) of a photo of this size."""
        row, column = divmod(int(self.scores.argmax()), self.scores.shape[1])
        x, y = self._pixel(row + 0.5, column + 0.5, size)
        return int(x), int(y)

    def boxes(self, threshold: float, size: tuple[int, int]) -> tuple[Box, ...]:
        """Around each area that reaches the threshold, the worst first; at least around the peak.

        A box keeps to the places above half of its area's own rise, because a network sees a gross
        defect from afar.
        """
        from scipy import ndimage

        scores, level = self.scores, min(threshold, self.scores.max())
        usual = min(np.median(scores), level)
        areas, count = ndimage.label(scores >= level, np.ones((3, 3)))
        peaks = np.array(ndimage.maximum(scores, areas, np.arange(1, count + 1)))
        return tuple(
            self._box((areas == n + 1) & (scores >= min((usual + peaks[n]) / 2, peaks[n])), size)
            for n in np.argsort(-peaks, kind="stable")[:_MOST_BOXES]
        )

    def _box(self, cells: Mask, size: tuple[int, int]) -> Box:
        rows, columns = np.nonzero(cells)
        left, top = self._pixel(rows.min(), columns.min(), size)
        right, bottom = self._pixel(rows.max() + 1, columns.max() + 1, size)
        return round(left), round(top), round(right), round(bottom)

    def over_photo(self, size: tuple[int, int], fill: float | None = None) -> Array:
        """The scores as a (height, width) array; outside the area, the lowest of them."""
        from PIL import Image

        left, top = map(round, self._pixel(0, 0, size))
        down, across = self.scores.shape
        right, bottom = map(round, self._pixel(down, across, size))
        whole = np.full(size[::-1], self.scores.min() if fill is None else fill, np.float32)
        if right > left and bottom > top:
            grid = Image.fromarray(self.scores.astype(np.float32))
            whole[top:bottom, left:right] = grid.resize(
                (right - left, bottom - top), Image.Resampling.BILINEAR
            )
        return whole


def merged(maps: Sequence[DefectMap]) -> DefectMap:
    """The regions' maps as one over the whole photo, about as fine as the finest."""
    if len(maps) == 1:
        return maps[0]
    cells = np.max([np.divide(each.scores.shape[::-1], each.area[2:]) for each in maps], axis=0)
    across, down = np.ceil(2 * cells).clip(1, _MOST_CELLS_ALONG).astype(int).tolist()
    lowest = min(float(each.scores.min()) for each in maps)
    return DefectMap(np.max([each.over_photo((across, down), lowest) for each in maps], axis=0))
