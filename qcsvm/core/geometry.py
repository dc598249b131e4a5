"""Where a picture lies in the photo from which it was made.

Points are (x, y) from the top left corner, so the first pixel's centre is at (0.5, 0.5).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, Matrix

Size = tuple[int, int]  # width and height


def size_of(picture: Array) -> Size:
    return picture.shape[1], picture.shape[0]


def shift(x: float, y: float) -> Matrix:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def scaling(across: float, down: float) -> Matrix:
    return np.diag([across, down, 1.0])


def turn(degrees: float) -> Matrix:
    """Anticlockwise as one sees it, about the origin."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])


def wrapped(degrees: Any, period: float = 360.0) -> Any:
    """The same turn, between minus and plus half of the period."""
    return (degrees + period / 2) % period - period / 2


@dataclass(frozen=True)
class Pose:
    """A part's centre in pixels of the photo, and its turn in degrees, anticlockwise."""

    x: float
    y: float
    angle: float

    @classmethod
    def of_matrix(cls, matrix: Matrix) -> "Pose":
        angle = np.degrees(np.arctan2(matrix[0, 1], matrix[0, 0]))
        return cls(float(matrix[0, 2]), float(matrix[1, 2]), float(angle))

    @property
    def matrix(self) -> Matrix:
        """From points round the upright part's centre to points of the photo."""
        return shift(self.x, self.y) @ turn(self.angle)


def median_pose(poses: Sequence[Pose], period: float) -> Pose:
    """Of a part that looks the same after a turn by the period."""
    x, y, angles = np.array([(pose.x, pose.y, pose.angle) for pose in poses]).T
    period = period or 360.0
    mean = np.angle(np.exp(2j * np.pi * angles / period).sum(), deg=True) * period / 360
    angle = mean + np.median(wrapped(angles - mean, period))
    return Pose(float(np.median(x)), float(np.median(y)), float(angle))


@dataclass(frozen=True, eq=False)
class Frame:
    """A picture's size, and the affine map from its points to those of its source."""

    matrix: Matrix
    size: Size

    @classmethod
    def whole(cls, size: Size) -> "Frame":
        return cls(np.eye(3), size)

    def then(self, later: "Frame") -> "Frame":
        """The frame, in this one's source, of a picture that is made from this one."""
        return Frame(self.matrix @ later.matrix, later.size)

    def at(self, pose: Pose) -> "Frame":
        """A frame round the upright part's centre, in a photo in which the part has this pose."""
        return Frame(pose.matrix @ self.matrix, self.size)

    def resized(self, size: Size) -> "Frame":
        """The same area, in another number of pixels."""
        return self.then(Frame(scaling(self.size[0] / size[0], self.size[1] / size[1]), size))

    def cropped(self, left: int, top: int, width: int, height: int) -> "Frame":
        return self.then(Frame(shift(left, top), (width, height)))

    def inverse(self, source_size: Size) -> "Frame":
        return Frame(np.linalg.inv(self.matrix).astype(float), source_size)

    def to_source(self, points: Array) -> Matrix:
        return np.asarray(points) @ self.matrix[:2, :2].T + self.matrix[:2, 2]

    @property
    def corners(self) -> Matrix:
        """In the source, clockwise from the picture's top left."""
        return self.to_source(np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * self.size)

    @property
    def pixel_sides(self) -> Array:
        """How wide and high one of the picture's pixels is, in those of the source."""
        return np.linalg.norm(self.matrix[:2, :2], axis=0)

    def sample(self, source: Array, beyond: str = "constant", order: str = "linear") -> Array:
        """The source's values at this frame's pixels, with no antialiasing.

        `beyond` (constant, replicate, reflect) and `order` (nearest, linear, cubic) are OpenCV's.
        """
        from qcsvm.core.opencv import cv2

        between_centres = shift(-0.5, -0.5) @ self.matrix @ shift(0.5, 0.5)
        sampled = cv2.warpAffine(
            source,
            between_centres[:2],
            self.size,
            flags=cv2.WARP_INVERSE_MAP | getattr(cv2, f"INTER_{order.upper()}"),
            borderMode=getattr(cv2, f"BORDER_{beyond.upper()}"),
        )
        return sampled.reshape(*self.size[::-1], *source.shape[2:])
