"""Leaving marks below a given size out of a photo's score."""

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.model.defect_map import above_half_the_rise, length_of

# More marks than this are a rash, or a fault of the whole surface.
MOST_IGNORED = 3


def without_small_marks(scores: Array, cell_sides: Array, least_length: float) -> Array:
    """The map, cut off at the highest peak that counts.

    A mark is the area round a peak that stays above half of the peak's rise over the map's usual
    level. A fault of the whole part raises that level, so it is never cut off.
    """
    from scipy import ndimage

    usual, is_ignored = np.median(scores), np.zeros(scores.shape, bool)
    is_peak = scores == ndimage.maximum_filter(scores, 3)
    for ignored in range(MOST_IGNORED + 1):
        others = np.where(is_peak & ~is_ignored, scores, usual)
        if (height := others.max()) <= usual or ignored == MOST_IGNORED:
            break
        areas, _ = ndimage.label(above_half_the_rise(scores, usual, height), np.ones((3, 3)))
        mark = areas == areas.flat[others.argmax()]
        if length_of(mark, cell_sides) >= least_length:
            break
        is_ignored |= mark
    return np.minimum(scores, height)
