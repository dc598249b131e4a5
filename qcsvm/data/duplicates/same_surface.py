"""Finding photos that share the fine texture of one surface, though shifted or exposed differently.

Two cheap descriptions propose the pairs: the coarse shading, and the magnitudes of the spectrum,
which no shift changes. The phases of the spectrum, tile by tile, then decide.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
from scipy import fft, ndimage

from qcsvm.core.arrays import Array, Indices, slices
from qcsvm.core.progress import Progress
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.duplicates.texture import (
    GRAIN_AREA,
    MIRRORS,
    grain_in,
    grain_matches,
    gray_of,
    mirrored,
    tiles_of,
    unit,
)
from qcsvm.data.photos import Photos

_COARSE_AREA = 16 * 16
_SPECTRUM_AREA = 112 * 112
# Smaller pictures have so little texture that it matches by chance.
_SHORTEST_SIDE = 40
_MOST_CANDIDATES, _MOST_ALIGNED = 8, 3
# Neighbours of these ranks are taken to be other parts in the same fixture.
_FURTHER = (25, 35, 45)
# A tile that matches other parts this well shows the fixture, or a print that all parts bear.
_SHARED_BY_ALL = 0.5
_FEWEST_TILES = 3
# In standard deviations among all photos: spectra this alike are worth aligning.
_STRIKING = 4.0
_WEAKEST_MATCH, _LEAST_LEAD = 0.4, 0.15


@dataclass(frozen=True)
class Match:
    first: int
    second: int
    strength: float  # 1 is the very same texture


def find_matches(photos: Photos | Rows, jobs: int) -> list[Match]:
    matches: list[Match] = []
    if photos.picture is None or min(photos.picture[:2]) < _SHORTEST_SIDE:
        return matches
    with Progress("Looking for repeat shots", len(photos), "photo") as progress:
        search = _Search(photos, jobs)
        parts = list(slices(len(photos), 64))
        for part, found in zip(parts, ordered_map(search.matches, parts, jobs), strict=True):
            matches += found
            progress.advance(part.stop - part.start)
    return matches


@dataclass(frozen=True)
class _Surface:
    small: Array
    grain: Array
    texture: Array  # how much each tile has

    @classmethod
    def of(cls, gray: Array) -> "_Surface":
        tiles = tiles_of(gray)
        # Straight edges and stripes, which tell no part from another, count for nothing.
        corners = np.diff(np.diff(tiles[:, ::2, ::2], axis=1), axis=2)
        small = gray_of(gray[..., None], _SPECTRUM_AREA)[..., 0].astype(np.float16)
        grain = grain_in(tiles_of(_faint_texture(gray)))
        return cls(small, grain, np.abs(corners).sum(axis=(1, 2)))

    def coarse(self) -> Array:
        return unit(gray_of(self.small[..., None], _COARSE_AREA)[..., 0])

    def spectrum(self) -> Array:
        gray = self.small.astype(np.float32)
        detail = gray - ndimage.uniform_filter(gray, 5)
        # Strong edges belong to the fixture and the pose; clipping gives faint texture its say.
        limit = 2 * np.abs(detail).mean()
        return fft.rfft2(detail.clip(-limit, limit) * _faded_border(*gray.shape))

    def magnitudes(self) -> Array:
        """Each against those around it, so that what remains is particular to this surface."""
        down, across = (max(n // 4, 1) for n in self.small.shape)
        levels = np.sqrt(np.abs(self.spectrum().take(np.arange(-down, down), axis=0)[:, :across]))
        return (levels / (ndimage.uniform_filter(levels, 7) + 1e-6)).ravel()

    def shift_to(self, other: "_Surface") -> Array:
        """Down and across, as shares of the sides."""
        cross, shape = other.spectrum() * self.spectrum().conj(), self.small.shape
        peaks = fft.irfft2(cross / np.sqrt(np.abs(cross) + 1e-6), shape)
        return np.divide(np.unravel_index(peaks.argmax(), shape), shape)


def _faint_texture(gray: Array) -> Array:
    """With edges and marks faded out, since different parts may bear the same ones."""
    detail = gray - ndimage.uniform_filter(gray, 5)
    energy = ndimage.uniform_filter(detail * detail, 5)
    return detail / (energy + np.median(energy[::4, ::4]) + 0.1)


@lru_cache(maxsize=4)
def _faded_border(height: int, width: int) -> Array:
    down, across = (np.minimum(4 * np.hanning(n + 2)[1:-1], 1) for n in (height, width))
    return np.outer(down, across).astype(np.float32)


class _Search:
    def __init__(self, photos: Photos | Rows, jobs: int) -> None:
        self._photos = photos

        def describe(row: int) -> tuple[_Surface, Array, Array]:
            surface = _Surface.of(self.gray(row))
            return surface, surface.coarse(), surface.magnitudes()

        described = ordered_map(describe, range(len(photos)), jobs)
        self.surfaces, coarse, magnitudes = zip(*described, strict=True)
        self._coarse, usual = np.stack(coarse), np.mean(magnitudes, axis=0)
        self._magnitudes = np.stack([unit(each - usual) for each in magnitudes])

    def gray(self, row: int) -> Array:
        return gray_of(self._photos.take(slice(row, row + 1)).pictures()[0], GRAIN_AREA)[..., 0]

    def matches(self, part: slice) -> list[Match]:
        count = len(self._coarse)
        own = np.stack([mirrored(self._coarse[part], n) for n in range(len(MIRRORS))], axis=1)
        products = own.reshape(-1, own[0, 0].size) @ self._coarse.reshape(count, -1).T
        shadings = products.reshape(len(own), len(MIRRORS), count)
        spectra = self._magnitudes[part] @ self._magnitudes.T
        rows = zip(range(part.start, part.stop), shadings, spectra, strict=True)
        return [match for each in rows for match in _Comparison(self, *each).matches()]


@dataclass(frozen=True)
class _Comparison:
    """One photo against the others."""

    search: _Search
    row: int
    shading: Array  # the likeness to every photo, for each mirroring of this one
    spectra: Array

    def matches(self) -> Iterator[Match]:
        grain = cache(lambda mirror: grain_in(tiles_of(mirrored(self._texture, mirror))))

        def in_place(other: int) -> float:
            mirror = int(self.shading[:, other].argmax())
            strength = self._strength(self._surface.grain, other)
            if strength >= _WEAKEST_MATCH or not mirror:
                return strength
            return self._strength(grain(mirror), other)

        found = list(self._while_matching(self._neighbours, in_place, misses=2))
        yield from found
        alike = self._striking_spectra()
        known = [match.second for match in found if match.strength >= _SHARED_BY_ALL]
        yield from self._while_matching(
            alike[~np.isin(alike, known)][:_MOST_ALIGNED], self._aligned, misses=1
        )

    def _striking_spectra(self) -> Indices:
        ranked = self._ranked(self.spectra)
        others = np.delete(self.spectra, self.row)
        lower, median = np.sort(others)[[len(others) // 6, len(others) // 2]]
        further = self.spectra[ranked[: _FURTHER[0]][-1]]
        spread = _STRIKING * (median - lower)
        return ranked[self.spectra[ranked] > max(median + spread, further + spread / 2)]

    def _while_matching(
        self, others: Indices, strength_of: Callable[[int], float], misses: int
    ) -> Iterator[Match]:
        for other in others[:_MOST_CANDIDATES].tolist():
            if (strength := strength_of(other)) >= _WEAKEST_MATCH:
                yield Match(self.row, other, strength)
            elif not (misses := misses - 1):
                return

    def _aligned(self, other: int) -> float:
        shift = self._surface.shift_to(self.search.surfaces[other]) * self._texture.shape
        shifted = np.roll(self._texture, np.rint(shift).astype(int), (0, 1))
        return self._strength(grain_in(tiles_of(shifted)), other)

    def _strength(self, grain: Array, other: int) -> float:
        """The match of the median tile, weighted by texture, since much may be bare background."""
        surface = self.search.surfaces[other]
        tiles = grain_matches(grain, surface.grain)
        if tiles.max() < _WEAKEST_MATCH:
            return 0.0
        weights = surface.texture * (self._usual < _SHARED_BY_ALL)
        if np.count_nonzero(weights) < min(_FEWEST_TILES, len(tiles)):
            return 0.0
        strength, lead = (_weighted_median(x, weights) for x in (tiles, tiles - self._usual))
        return strength if lead >= _LEAST_LEAD else 0.0

    def _ranked(self, likeness: Array) -> Indices:
        most = min(_FURTHER[-1] + 1, len(likeness))
        best = np.argpartition(-likeness, np.arange(most))[:most]
        return best[best != self.row]

    @property
    def _surface(self) -> _Surface:
        return self.search.surfaces[self.row]

    @cached_property
    def _texture(self) -> Array:
        return _faint_texture(self.search.gray(self.row))

    @cached_property
    def _neighbours(self) -> Indices:
        return self._ranked(self.shading.max(axis=0))

    @cached_property
    def _usual(self) -> Array:
        """How well each tile matches other parts."""
        others = self._neighbours[np.minimum(_FURTHER, len(self._neighbours)) - 1]
        grains = (self.search.surfaces[other].grain for other in others)
        return np.median([grain_matches(self._surface.grain, each) for each in grains], axis=0)


def _weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(below, below[-1] / 2)]])
