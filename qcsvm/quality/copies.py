"""Finding photos that are one shot: re-encoded, mirrored, or exposed differently.

Different parts in one fixture look nearly the same, but only copies share their fine detail, the
sensor's noise included. So a pair counts when its detail is far more alike than either photo's
is to its other neighbours'.
"""

from collections.abc import Callable

import numpy as np

from qcsvm.base.arrays import Array, Indices, slices
from qcsvm.base.progress import Progress
from qcsvm.base.threads import ordered_map
from qcsvm.data.images import resized, size_with_area
from qcsvm.data.rows import Rows

_COARSE_AREA = 256
_DETAIL_AREA = 72 * 72
_NEIGHBOURS = 12
# A copy's detail differs by less than this share of what the further neighbours' does.
_RATIO = 0.35
# This near, two photos are copies even if all their neighbours are copies too.
_SURELY = 0.002

_TURNS: list[Callable[[Array], Array]] = [
    lambda planes: planes,
    lambda planes: planes[..., ::-1],
    lambda planes: planes[..., ::-1, :],
    lambda planes: planes[..., ::-1, ::-1],
]


def _unit(planes: Array) -> Array:
    """With mean 0 and norm 1, which takes out the exposure."""
    planes = planes - planes.mean()
    return planes / max(float(np.linalg.norm(planes)), 1e-3)


def _views(picture: Array) -> tuple[Array, Array]:
    """A coarse view, to find neighbours by, and the fine detail."""
    height, width, _ = picture.shape
    gray = picture.mean(axis=2, dtype=np.float32, keepdims=True)
    small = resized(gray, size_with_area(width, height, _DETAIL_AREA))
    down, across, _ = small.shape
    blurred = resized(resized(small, (-(-across // 2), -(-down // 2))), (across, down))
    detail = (small - blurred)[..., 0]
    # Strong edges belong to the fixture and the pose; clipping gives the faint texture its say.
    limit = 2 * np.median(np.abs(detail)) + 0.5
    coarse = resized(small, size_with_area(width, height, _COARSE_AREA))[..., 0]
    return _unit(coarse), _unit(detail.clip(-limit, limit)).astype(np.float16)


def near_copies(photos: Rows, digests: list[int], jobs: int) -> list[tuple[int, int]]:
    """Pairs of rows that are near-copies. Of exact copies, only the first takes part."""
    rows: Indices = np.sort(np.unique(np.array(digests, np.uint64), return_index=True)[1])
    if len(rows) < 2:
        return []
    views = list(
        ordered_map(lambda row: _views(photos.take(slice(row, row + 1)).pictures()[0]), rows, jobs)
    )
    coarse, detail = (np.stack(part) for part in zip(*views, strict=True))
    del views
    flat, count = coarse.reshape(len(rows), -1), min(_NEIGHBOURS, len(rows) - 1)

    def compare(part: slice) -> tuple[Indices, Array]:
        own = np.arange(part.start, part.stop)
        likeness = np.full((len(own), len(rows)), -np.inf, np.float32)
        for turn in _TURNS:
            np.maximum(likeness, turn(coarse[part]).reshape(len(own), -1) @ flat.T, out=likeness)
        likeness[np.arange(len(own)), own] = -np.inf
        neighbours = np.argpartition(-likeness, count - 1, axis=1)[:, :count]
        apart = np.empty(neighbours.shape)
        for place, row in enumerate(own):
            turned = np.stack([turn(detail[row]).ravel() for turn in _TURNS]).astype(np.float32)
            others = detail[neighbours[place]].reshape(count, -1).astype(np.float32)
            apart[place] = 1 - (others @ turned.T).max(axis=1)
        return neighbours, apart

    parts = list(slices(len(rows), 128))
    with Progress("Comparing", len(parts), "batch") as progress:
        results = list(progress.over(ordered_map(compare, parts, jobs)))
    neighbours, apart = (np.concatenate(part) for part in zip(*results, strict=True))
    usual = np.quantile(apart, 0.8, axis=1)
    limits = np.maximum(_RATIO * np.minimum(usual[:, None], usual[neighbours]), _SURELY)
    found = zip(*np.nonzero(apart < limits), strict=True)
    pairs = {tuple(sorted((rows[row], rows[neighbours[row, place]]))) for row, place in found}
    return sorted((int(first), int(second)) for first, second in pairs)
