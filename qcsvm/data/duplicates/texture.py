"""What is compared of two photos, to tell whether they are one shot."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import fft

from qcsvm.core.arrays import Array
from qcsvm.data.images import resized, size_with_area

# Steps along (down, across): as it is, and mirrored in the three ways.
MIRRORS = list(product((1, -1), repeat=2))
_COARSE_AREA = 16 * 16
_DETAIL_AREA = 72 * 72
GRAIN_AREA = 240 * 240
_TILE = 48
_TURNS_OF_A_BYTE = np.exp(2j * np.pi * np.arange(256) / 256).astype(np.complex64)


def mirrored(planes: Array, mirror: int) -> Array:
    down, across = MIRRORS[mirror]
    return planes[..., ::down, ::across]


def gray_of(picture: Array, area: int) -> Array:
    # Plane by plane, which is several times as fast as a mean over the short last axis.
    planes = np.moveaxis(picture, 2, 0).astype(np.float32, order="C")
    gray = planes.mean(axis=0)[..., None]
    return resized(gray, size_with_area(picture.shape[1], picture.shape[0], area))


def unit(planes: Array) -> Array:
    """With mean 0 and norm 1, which takes out the exposure."""
    planes = planes - planes.mean()
    return planes / max(float(np.linalg.norm(planes)), 1e-3)


@dataclass(frozen=True)
class Views:
    coarse: Array  # gray levels
    detail: Array  # of norm 1
    grain: Array

    @classmethod
    def of(cls, picture: Array) -> "Views":
        small = gray_of(picture, _DETAIL_AREA)
        down, across, _ = small.shape
        blurred = resized(resized(small, (-(-across // 2), -(-down // 2))), (across, down))
        detail = (small - blurred)[..., 0]
        # Strong edges belong to the fixture and the pose; clipping gives faint texture its say.
        limit = 2 * np.median(np.abs(detail)) + 0.5
        detail = unit(detail.clip(-limit, limit)).astype(np.float16)
        return cls(gray_of(small, _COARSE_AREA)[..., 0], detail, grain_of(picture, 0))


def grain_of(picture: Array, mirror: int) -> Array:
    return grain_in(tiles_of(mirrored(gray_of(picture, GRAIN_AREA)[..., 0], mirror)))


def tiles_of(gray: Array) -> Array:
    side = min(_TILE, *gray.shape)
    tops, lefts = (np.linspace(0, n - side, round(n / side)).astype(int) for n in gray.shape)
    return np.array([gray[y : y + side, x : x + side] for y, x in product(tops, lefts)])


def grain_in(tiles: Array) -> Array:
    """For each tile, the phases of the lower half of its frequencies, a byte each."""
    side = tiles.shape[1]
    fade, band = np.hanning(side + 2)[1:-1].astype(np.float32), max(side // 4, 1)
    spectra = fft.rfft2((tiles - tiles.mean(axis=(1, 2), keepdims=True)) * np.outer(fade, fade))
    kept = spectra.take(np.arange(-band, band), axis=1)[..., : band + 1]
    return np.rint(np.angle(kept) * (128 / np.pi)).astype(np.int16).astype(np.uint8)


def grain_match(first: Array, second: Array) -> float:
    return float(np.median(grain_matches(first, second)))


def grain_matches(first: Array, second: Array) -> Array:
    """Each tile's phase correlation, at its best shift. 1 is the same grain."""
    count, rows, columns = first.shape
    side = 2 * rows
    spectra = np.zeros((count, side, rows + 1), np.complex64)
    spectra[:, np.arange(-rows // 2, rows // 2), :columns] = _TURNS_OF_A_BYTE[first - second]
    return fft.irfft2(spectra).max(axis=(1, 2)) * side**2 / (rows * (2 * columns - 1))


def shading_difference(first: Array, second: Array) -> float:
    """In gray levels, what no change of exposure or gamma explains between two coarse views."""

    def left(source: Array, target: Array) -> float:
        powers = np.vander(unit(source).ravel().astype(np.float64), 4)
        fitted = powers @ np.linalg.lstsq(powers, target.ravel())[0]
        return float(np.std(target.ravel() - fitted))

    return min(left(first, second), left(second, first))
