"""Which photos are worth matching: those of like shading, and those of like spectrum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from qcsvm.core.arrays import Array, Indices, Matrix, Vector
from qcsvm.data.signatures import OBLONG, SHADING_SIDE, Signature

_SIDE = 12
_MOST_NEIGHBOURS, MOST_CANDIDATES = 50, 12
# Saving a photo again changes its shading by at most so many gray levels.
_MOST_LEVELS = 1.2
_ALONG = 3
_MIRRORS = [np.diag([across, down, 1.0]) for across in (1, -1) for down in (1, -1)]
_TURNS = [mirror[[1, 0, 2]] for mirror in _MIRRORS]
# Pixels cut off before and after, on both axes. In a small photo they change the shading much.
_CROPS = ((4, 4), (2, 2), (7, 7), (-4, -4), (4, 0), (0, 4))
_FREQUENCIES = 24
# The principal axes along which shadings are first compared, and room for rounding there.
_AXES, _SLACK = 16, 1.01


@dataclass(frozen=True)
class Ranking:
    """One photo's neighbours by shading, from the nearest on."""

    row: int
    others: Indices
    placements: Indices
    # For the first few: how far the shading differs, as a share of how far another part's does.
    differences: Vector


def _placements(size: tuple[int, int], cuts: Sequence[tuple[int, int]], with_turns: bool) -> Array:
    crops = np.tile(np.eye(3), (len(cuts), 1, 1))
    for axis, side in enumerate(size):
        before, after = np.clip(np.transpose(cuts) / side, -0.2, 0.2)
        crops[:, axis, axis], crops[:, axis, 2] = 1 - before - after, (before - after) / 2
    return np.array([*_MIRRORS, *crops, *(_TURNS if with_turns else ())])


def _samplers(placements: Array, axis: int) -> Array:
    """For each placement, the weights that smooth and sample a shading along one axis."""
    points, cells = ((np.arange(n) + 0.5) / n - 0.5 for n in (_SIDE, SHADING_SIDE))
    points = placements[:, axis, :2].sum(axis=1, keepdims=True) * points + placements[:, axis, 2:]
    weights = np.exp(-0.5 * ((points[..., None] - cells) * SHADING_SIDE) ** 2 / 0.8**2) + 1e-12
    return (weights / weights.sum(axis=2, keepdims=True)).astype(np.float32)


def _rms(vectors: Array) -> Array:
    return np.sqrt(np.vecdot(vectors, vectors) / vectors.shape[-1])


def _unit(vectors: Array) -> Array:
    return vectors / (np.sqrt(np.vecdot(vectors, vectors))[..., None] + 1e-3)


def _spectrum(signature: Signature) -> Vector:
    """The magnitudes of the texture's low frequencies, which no shift changes."""
    from scipy import fft, ndimage

    size = [max(side, 2 * _FREQUENCIES) for side in signature.shape]
    low = fft.rfft2(signature.texture(), size)[
        np.arange(-_FREQUENCIES, _FREQUENCIES), :_FREQUENCIES
    ]
    levels = np.sqrt(np.abs(low))
    return (levels / (ndimage.uniform_filter(levels, 7) + 1e-6)).ravel()


class Neighbours:
    def __init__(self, signatures: Sequence[Signature], fully: bool) -> None:
        with_turns = any(each.size[0] <= OBLONG * each.size[1] for each in signatures)

        @cache
        def for_size(size: tuple[int, int]) -> tuple[Array, Array, Array]:
            placements = _placements(size, _CROPS if fully else _CROPS[:1], with_turns)
            return placements, _samplers(placements, 1), _samplers(placements, 0).mT

        self.signatures = signatures
        self._placements, downs, acrosses = zip(
            *(for_size(x.size) for x in signatures), strict=True
        )
        samplers = zip(downs, signatures, acrosses, strict=True)
        shadings = np.stack([down @ each.shading @ across for down, each, across in samplers], 1)
        is_turned = self._placements[0][:, 0, 0] == 0
        shadings[is_turned] = shadings[is_turned].mT
        # By placement, and then by photo.
        self._shadings = shadings.reshape(len(shadings), len(signatures), -1)
        # Mean 0 and norm 1 take out the exposure.
        self._patterns = _unit(self._shadings - self._shadings.mean(axis=2, keepdims=True))

    def with_like_shading(self, rows: Indices) -> Indices:
        """Those that may be another photo saved again. Along fewer axes no distance grows."""
        from scipy.spatial import KDTree

        centred = self._shadings[0] - self._shadings[0].mean(axis=0)
        points = self._shadings @ np.linalg.eigh(centred.T @ centred)[1][:, -_AXES:]
        distances, found = KDTree(points.reshape(-1, _AXES)).query(
            points[0, rows], len(points) + 1, distance_upper_bound=_SLACK * _MOST_LEVELS * _SIDE
        )
        is_other = found % len(self.signatures) != rows[:, None]
        return rows[(np.isfinite(distances) & is_other).any(axis=1)]

    def by_shading(self, rows: Indices) -> Iterator[Ranking]:
        similarity = self._patterns[0, rows] @ self._patterns.mT
        ranked = _ranked(similarity.max(axis=0), rows)
        placed = np.take_along_axis(similarity, ranked[None], axis=2).argmax(axis=0)
        differences = self._shadings[placed, ranked] - self._shadings[0, rows, None]
        near, far = differences[:, :MOST_CANDIDATES], differences[:, ranked.shape[1] // 2 :]
        # Compression adds noise in all directions, but another shot differs as other parts do.
        directions = _unit(far - far.mean(axis=1, keepdims=True)).mT
        levels, along = _rms(near), _rms(near @ directions)
        other_part = _rms(far[:, :1]) + 1e-3, np.median(_rms(far @ directions), 1)[:, None] + 1e-3
        shares = np.maximum(levels / other_part[0], _ALONG * along / other_part[1])
        shares[levels > _MOST_LEVELS] = np.inf
        return map(Ranking, rows.tolist(), ranked, placed, shares)

    def placement(self, row: int, number: int) -> Matrix:
        return self._placements[row][number]

    def by_spectrum(self, row: int) -> list[int]:
        ranked = _ranked((self._spectra @ self._spectra[row])[None], np.array([row]))
        return list(map(int, ranked[0, :MOST_CANDIDATES]))

    @cached_property
    def _spectra(self) -> Matrix:
        spectra = np.stack([_spectrum(each) for each in self.signatures])
        return _unit(spectra - spectra.mean(axis=0))


def _ranked(similarity: Matrix, rows: Indices) -> Indices:
    similarity[np.arange(len(rows)), rows] = -np.inf
    most = min(_MOST_NEIGHBOURS, similarity.shape[1] - 1)
    best = np.argpartition(-similarity, most - 1, axis=1)[:, :most]
    order = np.argsort(-np.take_along_axis(similarity, best, axis=1), axis=1, kind="stable")
    return np.take_along_axis(best, order, axis=1)
