"""A photo's edges, reduced, and the objects that they outline on a plain belt."""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.geometry import Frame, Size, scaling, size_of
from qcsvm.core.opencv import cv2

# An object's edges are this many times as strong as the belt's, and this share of the strongest.
_ABOVE_BELT, _OF_STRONGEST = 7.0, 0.1
_GAP = 0.01  # of the photo's longer side: narrower gaps do not part two objects


@dataclass(frozen=True)
class Edges:
    """The strongest gradient of any colour, in levels a pixel.

    Unlike levels, edges are much the same in every variant of a part and under uneven light.
    """

    strength: Array
    frame: Frame  # in the photo

    @classmethod
    def of(cls, picture: Array, scale: float) -> "Edges":
        """At `scale` pixels to one of the photo."""
        small, frame = reduced(picture, scale)
        smooth = cv2.GaussianBlur(small.astype(np.float32), (5, 5), 1.0)
        across, down = (cv2.Sobel(smooth, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
        squares = cv2.split(across * across + down * down)
        return cls(np.sqrt(np.maximum.reduce(squares)), frame)

    @property
    def size(self) -> Size:
        return self.frame.size

    def seen_in(self, frame: Frame, values: Array, beyond: str = "constant") -> Array:
        """Values at these edges' pixels, in another frame of the photo."""
        return self.frame.inverse(frame.size).then(frame).sample(values, beyond)

    def objects(self) -> list[Mask]:
        """What stands out from the belt, with its holes filled, largest first."""
        # Only narrow edges: those of shadows and of uneven light are broad.
        narrow = cv2.morphologyEx(self.strength, cv2.MORPH_TOPHAT, disc(4))
        belt, strongest = np.quantile(narrow, (0.3, 0.999))
        limit = max(_ABOVE_BELT * belt, _OF_STRONGEST * strongest, 0.5)
        gap = disc(_GAP * max(self.size))
        marked = cv2.morphologyEx((narrow > limit).astype(np.uint8), cv2.MORPH_CLOSE, gap)
        contours, _ = cv2.findContours(marked, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        largest = sorted(contours, key=cv2.contourArea, reverse=True)[:12]
        return [cv2.drawContours(np.zeros_like(marked), [x], 0, 1, cv2.FILLED) > 0 for x in largest]


def reduced(picture: Array, scale: float) -> tuple[Array, Frame]:
    """Averaged down to about this scale."""
    factor = 1
    while scale * factor <= 0.5 and min(size_of(picture)) >= 16:
        # Halving has a fast path, which is several times as quick as any other factor.
        width, height = (side // 2 for side in size_of(picture))
        even = picture[: 2 * height, : 2 * width]
        picture, factor = (
            cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA),
            2 * factor,
        )
    width, height = (max(round(side * scale * factor), 1) for side in size_of(picture))
    frame = Frame(scaling(factor, factor), size_of(picture)).resized((width, height))
    return cv2.resize(picture, frame.size, interpolation=cv2.INTER_AREA), frame


def disc(radius: float) -> Array:
    side = 2 * max(round(radius), 1) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def grown(mask: Array, radius: float) -> Mask:
    return cv2.dilate(mask.astype(np.uint8), disc(radius)) > 0


def touches_border(mask: Mask) -> bool:
    return bool(mask[[0, -1]].any() or mask[:, [0, -1]].any())
