"""Drawing one synthetic defect into a photo."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from qcsvm.core.arrays import Array

_WHITE = 255
_SCRATCH_WIDTH = 1 / 16  # of its length; and at least a pixel


@dataclass(frozen=True)
class Flaw:
    kind: Literal["spot", "scratch", "missing piece"]
    # As a share of the range from black to white. A missing piece takes the colour round it.
    contrast: float | None


def planted(photo: Array, flaw: Flaw, centre: Array, length: float, angle: float) -> Array:
    """A copy with the flaw. `centre` is (x, y), and `length` a spot's diameter, in pixels."""
    start = np.floor(centre - 0.75 * length - 2).clip(0).astype(int)
    stop = np.ceil(centre + 0.75 * length + 2).astype(int)
    result = photo.copy()
    window = result[start[1] : stop[1], start[0] : stop[0]]
    ys, xs = np.indices(window.shape[:2]) + (start + 0.5 - centre)[::-1, None, None]
    radius, distances = length / 2, np.hypot(xs, ys)
    if flaw.kind == "scratch":
        cosine, sine = np.cos(angle), np.sin(angle)
        beyond_its_ends = (np.abs(xs * cosine + ys * sine) - length / 2).clip(0)
        distances = np.hypot(beyond_its_ends, ys * cosine - xs * sine)
        radius = max(_SCRATCH_WIDTH * length, 1) / 2
    covered = (radius + 0.5 - distances).clip(0, 1)[..., None]
    if flaw.contrast is None:
        change = np.median(window[distances >= min(radius, distances.max())], axis=0) - window
    else:
        # Towards black or white, whichever leaves more room.
        is_bright = np.average(window.mean(axis=2), weights=covered[..., 0] + 1e-9) > _WHITE / 2
        change = flaw.contrast * _WHITE * (-1 if is_bright else 1)
    levels = (window + covered * change).clip(0, _WHITE)
    window[:] = levels.round() if photo.dtype == np.uint8 else levels
    return result
