"""How well a photo is in focus, from some of its rows and columns at their full length.

A shrunk copy hides any blur that is finer than its own pixels.
"""

import numpy as np

from qcsvm.core.arrays import Array, Indices, Matrix

_MOST_LINES, _LEAST_SPACING = 48, 4
# An edge in focus rises nearly as much over the short step as over the long one.
SHORT_STEP, LONG_STEP = 2, 16
# Fourth differences multiply the variance of noise by this, and leave little of anything else.
NOISE_GAIN = 70
GRAIN, STEEPNESS = 0, slice(1, 3)


def sampled_lines(count: int) -> Indices:
    lines = min(_MOST_LINES, -(-count // _LEAST_SPACING))
    return (2 * np.arange(lines) + 1) * count // (2 * lines)


def focus_of(pictures: Array) -> Matrix:
    """For each photo: its grain, and the steepness of its edges across and down.

    The grain is the variance of the noise from pixel to pixel, in the direction that has less.
    """
    (across, first), (down, second) = map(_along_rows, (pictures, pictures.swapaxes(1, 2)))
    return np.column_stack([np.minimum(across, down), first, second])


def _along_rows(pictures: Array) -> tuple[Array, Array]:
    _, height, width, channels = pictures.shape
    lines = np.moveaxis(pictures[:, sampled_lines(height)], 3, 0).astype(np.float32, order="C")
    if width <= LONG_STEP:
        lines = lines[..., np.arange(LONG_STEP + 1).clip(max=width - 1)]
    gray = lines.mean(axis=0)

    def mean_square(values: Array) -> Array:
        return np.square(values).reshape(len(values), -1).mean(axis=1, dtype=np.float64)

    def rise(step: int) -> Array:
        # Fourth powers, so that the edges decide and a noisy background does not.
        return np.log1p(mean_square(np.square(gray[..., step:] - gray[..., :-step]))) / 4

    grain = mean_square(np.diff(lines[channels // 2], 4)) / NOISE_GAIN
    return grain, rise(SHORT_STEP) - rise(LONG_STEP)
