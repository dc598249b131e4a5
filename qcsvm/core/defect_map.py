"""How suspect each place of a photo is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.geometry import Frame, Size, scaling, shift, size_of

Box = tuple[int, int, int, int]  # left, top, right and bottom, in pixels
_MOST_MARKS = 20
_FINER, _MOST_CELLS_ALONG = 3, 512
_ROUNDING = 1e-9
_NEIGHBOURS = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Mark:
    """A suspect area. Its sizes are in pixels, and no finer than the map."""

    box: Box
    length: float
    area: float


@dataclass(frozen=True, eq=False)
class DefectMap:
    # An even grid on the scale of the photo's score: a place at or above the threshold looks
    # defective. A predictor's covers the picture that it was given.
    scores: Array
    # The grid's left, top, width and height, as shares of the whole photo.
    area: tuple[float, float, float, float] = (0.0, 0.0, 1.0, 1.0)
    # The cells that were looked at, where not all were. The others hold the lowest score.
    seen: Mask | None = None

    @property
    def usual(self) -> float:
        """The level of an ordinary place."""
        return float(np.median(self.scores if self.seen is None else self.scores[self.seen]))

    def _pixel(self, row: float, column: float, size: tuple[int, int]) -> tuple[float, float]:
        (left, top, width, height), (down, across) = self.area, self.scores.shape
        return size[0] * (left + width * column / across), size[1] * (top + height * row / down)

    def peak(self, size: tuple[int, int]) -> tuple[int, int]:
        """The most suspect pixel (x, y) of a photo of this size."""
        row, column = divmod(int(self.scores.argmax()), self.scores.shape[1])
        x, y = self._pixel(row + 0.5, column + 0.5, size)
        return int(x), int(y)

    def marks(self, threshold: float, size: Size) -> tuple[Mark, ...]:
        """Each area that reaches the threshold, the worst first; at least that of the peak.

        A mark spans the places above half of its peak's rise. At the threshold, a faint defect
        would be a dot, and a gross one, which a network sees from afar, would fill the photo.
        """
        from scipy import ndimage

        scores = self.scores if self.seen is None else np.where(self.seen, self.scores, -np.inf)
        level = min(threshold, scores.max())
        usual, marked = min(self.usual, level), np.zeros(scores.shape, bool)
        areas, count = ndimage.label(scores >= level, _NEIGHBOURS)
        peaks = np.array(ndimage.maximum(scores, areas, np.arange(1, count + 1)))
        sides, marks = np.multiply(self.area[2:], size) / size_of(scores), []
        for number in np.argsort(-peaks, kind="stable")[:_MOST_MARKS]:
            high = above_half_the_rise(scores, usual, peaks[number])
            core = high & (areas == number + 1)
            if (core & marked).any():
                continue
            cells = ndimage.binary_propagation(core, _NEIGHBOURS, high)
            # A faint mark beside a worse one must not take that in.
            cells = core if (cells & marked).any() else cells
            marked |= cells
            area = float(cells.sum() * sides.prod())
            marks.append(Mark(self._box(cells, size), length_of(cells, sides), area))
        return tuple(marks)

    def boxes(self, threshold: float, size: Size) -> tuple[Box, ...]:
        return tuple(mark.box for mark in self.marks(threshold, size))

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


def above_half_the_rise(scores: Array, usual: float, peak: float) -> Mask:
    """The places that a peak's mark may span."""
    return scores >= min((usual + peak) / 2, peak)


def length_of(cells: Mask, sides: Array) -> float:
    """The greatest extent, in any direction, of cells of this width and height."""
    points = np.argwhere(cells)[:, ::-1] * sides
    angles = np.linspace(0, np.pi, 18, endpoint=False)
    directions = np.array([np.cos(angles), np.sin(angles)])
    return float((np.ptp(points @ directions, axis=0) + np.hypot(*(directions.T * sides).T)).max())


@dataclass(frozen=True, eq=False)
class FramedMap:
    """A branch's map as its predictor gave it, and where that lies in the photo."""

    scores: Array
    frame: Frame  # of the grid, in shares of the photo

    @classmethod
    def of(cls, scores: Array, frame: Frame, photo: Size) -> "FramedMap":
        """`frame` is that of the picture which the grid covers."""
        in_shares = Frame(scaling(1 / photo[0], 1 / photo[1]), photo).then(frame)
        return cls(scores, in_shares.resized(size_of(scores)))


def merged(maps: Sequence[FramedMap]) -> DefectMap:
    """One upright grid over all the maps of a photo, as far as they lie within it."""
    corners, first = np.concatenate([each.frame.corners for each in maps]), maps[0]
    start, stop = corners.min(axis=0).clip(0, 0.99), corners.max(axis=0).clip(0.01, 1)
    (left, top), (width, height) = start.tolist(), (stop - start).tolist()
    if len(maps) == 1 and np.allclose(corners[[0, 2]], (start, stop), 0, _ROUNDING):
        return DefectMap(first.scores, (left, top, width, height))
    densities = [np.linalg.norm(np.linalg.inv(x.frame.matrix[:2, :2]), axis=0) for x in maps]
    counts = np.ceil(_FINER * np.max(densities, axis=0) * (width, height))
    across, down = counts.clip(1, _MOST_CELLS_ALONG).astype(int).tolist()
    grid = Frame(shift(left, top) @ scaling(width / across, height / down), (across, down))
    scores = np.max([_resampled(each, grid) for each in maps], axis=0)
    seen = np.isfinite(scores)
    lowest = min(float(each.scores.min()) for each in maps)
    return DefectMap(np.where(seen, scores, np.float32(lowest)), (left, top, width, height), seen)


def _resampled(own: FramedMap, grid: Frame) -> Array:
    """Minus infinity beyond the map. Its peak keeps its height, which is the score."""
    within = own.frame.inverse(grid.size).then(grid)
    scores = within.sample(own.scores.astype(np.float32), "replicate")
    scores[within.sample(np.ones(own.scores.shape, np.uint8), order="nearest") == 0] = -np.inf
    row, column = np.unravel_index(own.scores.argmax(), own.scores.shape)
    peak = within.inverse(grid.size).to_source(np.array([column + 0.5, row + 0.5]))
    x, y = peak.clip(0, np.subtract(grid.size, 1)).astype(int)
    scores[y, x] = own.scores.max()
    return scores
