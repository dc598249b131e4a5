"""Finding a small place in which good photos all differ, as they do at a serial number."""

from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np
from scipy import ndimage

from qcsvm.core.arrays import Array, Matrix

# Fewer photos than this may differ in one place by chance.
LEAST_PHOTOS = 6
# Two photos are compared in windows of this side, each at its best shift up to this reach. Both are
# in pixels of pictures of about 112×112.
_WINDOW, _REACH = 9, 4
# A window shows print or an edge if its contrast is this share of the picture's highest.
_LEAST_CONTRAST = 0.4
# A mismatch is 0 for windows that are alike, and 1 for unrelated ones. A window changes if its
# mismatch is above the first value, and the rest of the part is steady if it is below the second.
_CHANGING, _STEADY = 0.35, 0.04
# A changing place covers between these shares of the windows that show print or an edge.
_LEAST_SHARE, _MOST_SHARE = 0.01, 0.4


def changing_place(pictures: Sequence[Array]) -> Matrix | None:
    """Return the corners of the one place where the pictures differ, or None if there is none.

    The pictures are gray, of one size, and show good parts in the same pose. The result holds the
    top left and the bottom right corner, each as (x, y) shares of the pictures' sides.
    """
    if len(pictures) < LEAST_PHOTOS:
        return None
    planes = np.array(pictures, np.float32)
    contrast = np.sqrt(np.median(_local_variance(planes), axis=0))
    has_detail = contrast > _LEAST_CONTRAST * contrast.max()
    if not has_detail.any():
        return None
    mismatch = np.median([_mismatch(*pair) for pair in pairwise(planes)], axis=0)
    is_changing = has_detail & (mismatch > _CHANGING)
    if np.median(mismatch[has_detail]) > _STEADY or not is_changing.any():
        return None
    places, _ = ndimage.label(ndimage.maximum_filter(is_changing, _WINDOW))
    largest = int(np.bincount(places[is_changing]).argmax())
    count = (places[is_changing] == largest).sum()
    is_one_place = 2 * count > is_changing.sum()
    if not (is_one_place and _LEAST_SHARE <= count / has_detail.sum() <= _MOST_SHARE):
        return None
    rows, columns = ndimage.find_objects(places)[largest - 1]
    corners = [(columns.start, rows.start), (columns.stop, rows.stop)]
    return np.divide(corners, mismatch.shape[::-1])


def _local_variance(planes: Array) -> Array:
    """Return the variance in the window around each pixel, over the last two axes."""
    means, squares = (
        ndimage.uniform_filter(x, _WINDOW, axes=(-2, -1)) for x in (planes, planes**2)
    )
    return np.asarray((squares - means**2).clip(0))


def _mismatch(first: Array, second: Array) -> Array:
    """Return for each window the share of two pictures' variance that no small shift explains."""
    height, width = first.shape
    padded = np.pad(second, _REACH, "edge")
    shifts = product(range(2 * _REACH + 1), repeat=2)
    moved = np.stack([padded[y : y + height, x : x + width] for y, x in shifts])
    unexplained = _local_variance(moved - first).min(axis=0)
    return np.asarray(unexplained / (_local_variance(first) + _local_variance(second) + 1))
