"""Measuring how well the textures of two photos match, tile by tile, by phase correlation.

A *placement* is a 3×3 affine map from one photo's points to the other's. Points are measured from
the centre, as fractions of the width and the height.
"""

from functools import cached_property, lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from qcsvm.core.arrays import Array, Mask, Matrix, Vector
from qcsvm.core.cache import Cache
from qcsvm.core.opencv import cv2
from qcsvm.core.records import fingerprint
from qcsvm.data.signatures import Signature

_TILE_SIDE = 48  # in pixels of the texture
# A tile's match counts from this value on. Unrelated tiles reach about 0.2.
ABOVE_CHANCE = 0.3
# A tile's shading differs if it changes by this many times as much as that of the matching tiles,
# and by at least this many gray levels. Rounding alone changes it by 0.4.
_CHANGE_FACTOR, _LEAST_CHANGE = 1.5, 0.6
# A spot's texture correlates less than this, and changes by this many times as much as is typical.
_SPOT_CORRELATION, _SPOT_FACTOR = 0.9, 3


def lower_quartile(values: Vector, weights: Vector) -> float:
    """Return the value below which a quarter of the total weight lies."""
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(below, below[-1] / 4)]])


def _to_pixels(shape: tuple[int, ...]) -> Matrix:
    """Return the affine map from centred, fractional coordinates to the pixels of this shape."""
    height, width = shape
    return np.array([[width, 0, (width - 1) / 2], [0, height, (height - 1) / 2], [0, 0, 1]])


@lru_cache(maxsize=16)
def _tiling(shape: tuple[int, int]) -> tuple[Array, Array, Array, Array]:
    """Return what all textures of one shape share.

    That is the top and the left edge of each tile, the window that fades a tile's border, and the
    affine map from pixels to centred, fractional coordinates.
    """
    side = min(_TILE_SIDE, *shape)
    starts = (np.linspace(0, n - side, round(n / side)).astype(int) for n in shape)
    tops, lefts = np.meshgrid(*starts, indexing="ij")
    fade = np.hanning(side + 2)[1:-1].astype(np.float32)
    return tops, lefts, np.outer(fade, fade), np.linalg.inv(_to_pixels(shape))


class Tiles:
    """One photo's texture, cut into square tiles that can be matched with other photos."""

    def __init__(self, signature: Signature) -> None:
        self._signature, self._shape = signature, signature.shape
        self._tops, self._lefts, self._fade, self._from_pixels = _tiling(self._shape)
        self.side = len(self._fade)
        self._band = max(self.side // 4, 1)
        grid = self._tops.shape[::-1]
        contrast = cv2.resize(signature.linear_contrast(), grid, interpolation=cv2.INTER_AREA)
        self.contrast: Array = contrast.ravel()

    @cached_property
    def _texture(self) -> Array:
        return self._signature.texture()

    @cached_property
    def _phases(self) -> Array:
        return self._phases_of(self._texture)

    def match(self, other: Signature, placement: Matrix | None) -> tuple[Vector, Matrix]:
        """Return how well each tile matches another photo, and the refined map between the two.

        A match of 1 means the same texture. `placement` is a first guess at the affine map; without
        one, the best pure shift is used.
        """
        placement = self._shift_to(other) if placement is None else placement
        texture = other.texture()
        matches, shifts = self._peaks(self._placed(texture, placement))
        found = matches > ABOVE_CHANCE
        if found.sum() < max(3, len(found) / 5) or not shifts[found].any():
            return matches, placement
        centres = np.column_stack([self._lefts.ravel(), self._tops.ravel()])[found] + self.side / 2
        moves, _ = cv2.estimateAffine2D(centres, centres + shifts[found], None, cv2.RANSAC, 1.5, 50)
        # Tiles that lie in one line do not determine an affine map.
        if moves is None or not np.isfinite(moves).all():
            return matches, placement
        moves = np.vstack([moves, [0, 0, 1]])
        exact = placement @ self._from_pixels @ moves @ _to_pixels(self._shape)
        better, _ = self._peaks(self._placed(texture, exact))
        return (better, exact) if better.mean() > matches.mean() else (matches, placement)

    def overall(self, matches: Vector) -> float:
        """Return the match that three quarters of the tiles reach. Blank ones hardly count."""
        return lower_quartile(matches, self.contrast**3)

    def differing(self, other: Signature, matches: Vector, placement: Matrix) -> Mask:
        """Return for each tile whether another photo shows something else there.

        `matches` and `placement` are the results of `match`. A blank tile holds only noise and so
        matches nothing. Therefore a tile differs only if its shading has changed too.
        """
        is_matched = matches >= ABOVE_CHANCE
        if is_matched.all() or not is_matched.any():
            return ~is_matched
        squares = self._shading_change(other, placement) ** 2
        grid = self._tops.shape[::-1]
        changes = np.sqrt(cv2.resize(squares, grid, interpolation=cv2.INTER_AREA).ravel())
        usual = float(np.median(changes[is_matched]))
        return ~is_matched & (changes > max(_CHANGE_FACTOR * usual, _LEAST_CHANGE))

    def has_changed_spot(self, other: Signature, placement: Matrix) -> bool:
        """Return whether a small place has another texture in another photo, beyond the noise.

        This finds a part that fills too little of any tile to spoil its match.
        """
        contrast = self._signature.linear_contrast()
        signs = 4 * self._texture * self._placed(other.texture(), placement)
        # The correlation of two noisy signals follows from how often their signs agree.
        agreement = cv2.resize(signs, contrast.shape, interpolation=cv2.INTER_AREA)
        correlation = np.sin(np.pi / 2 * agreement)
        change = contrast * np.sqrt(1 - correlation)
        is_spot = (correlation < _SPOT_CORRELATION) & (change > _SPOT_FACTOR * np.median(change))
        # A shift brings new things into view along the border.
        return bool(is_spot[1:-1, 1:-1].any())

    def _shading_change(self, other: Signature, placement: Matrix) -> Array:
        """Return by how many gray levels each cell of the shading differs from another photo's."""
        own, others = (each.shading.astype(np.float32) for each in (self._signature, other))
        pixels = _to_pixels(own.shape) @ placement @ np.linalg.inv(_to_pixels(own.shape))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        placed = cv2.warpAffine(others, pixels[:2], own.shape, None, flags, cv2.BORDER_REPLICATE)
        # Fitting a parabola between the two sets of gray levels removes a change of exposure.
        powers = np.vander(placed.ravel() / 255, 3)
        return np.abs(own - (powers @ np.linalg.lstsq(powers, own.ravel())[0]).reshape(own.shape))

    def _shift_to(self, other: Signature) -> Matrix:
        """Return the pure shift that best lays this photo over another, as an affine map."""
        (across, down), _ = cv2.phaseCorrelate(
            self._texture, self._placed(other.texture(), np.eye(3))
        )
        return np.array([[1, 0, across / self._shape[1]], [0, 1, down / self._shape[0]], [0, 0, 1]])

    def _placed(self, texture: Array, placement: Matrix) -> Array:
        """Return another photo's texture, warped by the placement onto this photo's pixels."""
        pixels = _to_pixels(texture.shape) @ placement @ self._from_pixels
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(texture, pixels[:2], self._shape[::-1], flags=flags)

    def _phases_of(self, texture: Array) -> Array:
        """Return each tile's Fourier phases in the low frequencies, which survive resampling."""
        tiles = sliding_window_view(texture, self._fade.shape)[self._tops.flat, self._lefts.flat]
        spectra = fft.rfft2((tiles - tiles.mean(axis=(1, 2), keepdims=True)) * self._fade)
        kept = spectra[:, np.arange(-self._band, self._band), : self._band + 1]
        return kept / (np.abs(kept) + 1e-3)

    def _peaks(self, texture: Array) -> tuple[Vector, Array]:
        """Return each tile's peak correlation with an aligned texture, and its (x, y) shift."""
        band, side = self._band, 4 * self._band
        cross = np.zeros((len(self._phases), side, side // 2 + 1), np.complex64)
        cross[:, np.arange(-band, band), : band + 1] = (
            self._phases_of(texture) * self._phases.conj()
        )
        surfaces = fft.irfft2(cross).reshape(len(cross), -1)
        down, across = np.divmod(surfaces.argmax(axis=1), side)
        shifts = (np.column_stack([across, down]) + side // 2) % side - side // 2
        return surfaces.max(axis=1) * side**2 / (2 * band * (2 * band + 1)), shifts


class CachedTiles(Tiles):
    """A photo's tiles whose matches are cached on disk, since later searches try the same pairs.

    A match depends only on the two textures and the placement, and the keys cover all three.
    """

    def __init__(self, signature: Signature, cache: Cache) -> None:
        super().__init__(signature)
        self._cache, self._key = cache, fingerprint(signature.bits, signature.shape)
        keys, *results = cache.find(self._key) or ((), (), ())
        self._known = dict(zip(keys, zip(*results, strict=True), strict=True))
        self._count = len(self._known)

    def match(self, other: Signature, placement: Matrix | None) -> tuple[Vector, Matrix]:
        if (key := fingerprint(other.bits, other.shape, placement)) not in self._known:
            self._known[key] = super().match(other, placement)
        return self._known[key]

    def save(self) -> None:
        """Write the matches to the cache, if any are new."""
        if len(self._known) > self._count:
            results = map(np.array, zip(*self._known.values(), strict=True))
            self._cache.put(self._key, (tuple(self._known), *results))
