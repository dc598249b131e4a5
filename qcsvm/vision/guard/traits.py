"""Measuring a photo's traits: how much detail it has at each scale, direction and place.

Blur takes fine detail and leaves the coarse; shake does so in one direction; a smear or a cover
does so in one place. Logarithms of ratios make these the same at any exposure.

Stored models depend on the arithmetic and the numbers in this file, so they can never change.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector, slices

# The number of windows along a side. Each spans a fifth of it, and overlaps the next by half.
WINDOWS = 9
# Each direction is the step down and across from a pixel to its neighbour.
DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
# Each band says how often the picture is halved, and the order of the differences then taken.
BANDS = ((0, 2), (1, 2), (1, 1), (2, 2))
FINE, MEDIUM, SLOPES, COARSE = range(len(BANDS))
# A picture with a shorter side than this, in pixels, is padded.
SHORTEST_SIDE = 12
# These are added before a logarithm, so that rounding and a black background do not decide it.
LEAST_ENERGY, LEAST_LEVEL, LEAST_CONTRAST = 0.25, 10.0, 1.0
# Rows are skipped once a picture has several times this many pixels, but never more than 2 in 3.
_PIXELS_ENOUGH, _LONGEST_ROW_STEP = 3000, 3
# This affects speed alone. In smaller batches, threads mostly wait for Python's lock.
_PIXELS_PER_BATCH = 160_000


@dataclass(frozen=True)
class PerPhoto:
    """A record whose arrays all have a row for each photo, so that indexing selects photos."""

    def __getitem__(self, rows: Indices | Mask) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))


@dataclass(frozen=True)
class Traits(PerPhoto):
    """Logarithmic measures of the detail in some photos, each of shape (photos, values)."""

    sharpness: Matrix  # fine and medium detail against the slopes, in each direction
    detail: Matrix  # the fine detail of each window, and of each four that adjoin
    detail_shares: Matrix  # each window's detail against the whole photo's
    texture: Matrix  # the proportions of the bands and directions
    shape: Matrix  # their amounts, the exposure, and the levels of the windows

    @property
    def slopes(self) -> Matrix:
        """The amount of the coarse detail, in each direction, that `sharpness` is set against."""
        return self.shape[:, SLOPES * len(DIRECTIONS) : (SLOPES + 1) * len(DIRECTIONS)]


def traits_of(pictures: Array, brightness: Vector, contrast: Vector) -> Traits:
    """Measure the detail of (count, height, width, channels) pictures of known exposure."""
    count, height, width, _ = pictures.shape
    batches = slices(count, _PIXELS_PER_BATCH // (height * width))
    measured = [_energies_and_levels(pictures[part]) for part in batches]
    energies, levels = (np.concatenate(each) for each in zip(*measured, strict=True))
    return _traits(energies, levels, np.column_stack([brightness, contrast]))


def _traits(energies: Array, levels: Array, exposure: Matrix) -> Traits:
    """Combine the windows' energies and levels with each photo's brightness and contrast."""
    by_direction = energies.mean(axis=(3, 4), dtype=np.float64)
    amounts, local = _log_amplitude(by_direction), _log_amplitude(energies.mean(axis=2))
    shares = local - _log_amplitude(by_direction.mean(axis=2, dtype=np.float32))[..., None, None]
    return Traits(
        sharpness=_side_by_side(amounts[:, [FINE, MEDIUM]] - amounts[:, [SLOPES]]),
        detail=_side_by_side(local[:, FINE], _in_fours(local[:, FINE])),
        detail_shares=_side_by_side(
            shares[:, [FINE, MEDIUM]], _in_fours(shares[:, [FINE, COARSE]])
        ),
        texture=_side_by_side(amounts - amounts.mean(axis=(1, 2), keepdims=True)),
        shape=_side_by_side(
            amounts,
            np.log(exposure.clip(0) + np.array([LEAST_LEVEL, LEAST_CONTRAST])),
            np.log(levels[:, ::2, ::2].clip(0) + LEAST_LEVEL),
        ),
    )


def _log_amplitude(energies: Array) -> Array:
    return np.log(energies + LEAST_ENERGY) / 2


def _in_fours(windows: Array) -> Array:
    """Average each 2×2 block of adjoining windows, over the last two axes."""
    pairs = windows[..., 1:, :] + windows[..., :-1, :]
    return (pairs[..., 1:] + pairs[..., :-1]) / 4


def _side_by_side(*parts: Array) -> Matrix:
    return np.hstack([part.reshape(len(part), -1) for part in parts])


def _energies_and_levels(pictures: Array) -> tuple[Array, Array]:
    """Return the mean squared pixel differences (energies) and mean gray level of each window.

    Their shapes are (count, bands, directions, down, across) and (count, down, across).
    """
    planes = np.moveaxis(pictures, 3, 0).astype(np.float32, order="C")
    gray = planes[0] if len(planes) == 1 else planes.mean(axis=0)
    if min(gray.shape[1:]) < SHORTEST_SIDE:
        lacking = [(0, max(SHORTEST_SIDE - side, 0)) for side in gray.shape[1:]]
        gray = np.pad(gray, [(0, 0), *lacking], mode="edge")
    half = _halved(gray)
    pyramid = [gray, half, _halved(half)]
    energies = np.empty((len(gray), len(BANDS), len(DIRECTIONS), WINDOWS, WINDOWS), np.float32)
    for band, (halvings, order) in enumerate(BANDS):
        squares = _squared_differences(pyramid[halvings], order)
        energies[:, band] = _window_means(squares).swapaxes(0, 1)
    return energies, _window_means(pyramid[-1])


def _halved(gray: Array) -> Array:
    rows = gray[:, :-1:2] + gray[:, 1::2]
    return (rows[:, :, :-1:2] + rows[:, :, 1::2]) * np.float32(0.25)


def row_step(height: int, width: int) -> int:
    """Return the step between the rows that are measured; a large picture does not need all."""
    return min(max(height * width // _PIXELS_ENOUGH, 1), _LONGEST_ROW_STEP)


def _squared_differences(gray: Array, order: int) -> Array:
    """Return the squared first or second differences between neighbouring pixels.

    The shape is (directions, count, down, across), without the pixels on the border.
    """
    _, height, width = gray.shape
    step = row_step(height, width)

    def moved(down: int, across: int) -> Array:
        return gray[:, 1 + down : height - 1 + down : step, 1 + across : width - 1 + across]

    centre = order * moved(0, 0)
    differences = np.empty((len(DIRECTIONS), *centre.shape), centre.dtype)
    for planes, (down, across) in zip(differences, DIRECTIONS, strict=True):
        np.subtract(moved(down, across), centre, out=planes)
        if order == 2:
            planes += moved(-down, -across)
    return np.square(differences, out=differences)


def _window_means(planes: Array) -> Array:
    # A product for each plane, so that the batch cannot change the rounding.
    return window_weights(planes.shape[-2]) @ planes @ window_weights(planes.shape[-1]).T


@lru_cache(maxsize=32)
def window_weights(length: int) -> Array:
    """Return the (windows, length) matrix that averages a line of pixels over each window."""
    # Positions are counted in tenths of a pixel, so that the comparisons are exact.
    tenths = np.arange(length) * (WINDOWS + 1)
    starts = np.arange(WINDOWS)[:, None] * length
    touches = (tenths + WINDOWS + 1 > starts) & (tenths < starts + 2 * length)
    return (touches / touches.sum(axis=1, keepdims=True)).astype(np.float32)
