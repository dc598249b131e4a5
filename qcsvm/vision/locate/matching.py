"""The search for a template: correlation at every place and angle, refined by OpenCV's ECC."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field, model_validator

from qcsvm.core.arrays import Array
from qcsvm.core.geometry import Frame, Pose, Size, scaling, shift, size_of, turn, wrapped
from qcsvm.core.opencv import cv2
from qcsvm.core.records import Count, Stored, StoredMatrix
from qcsvm.vision.locate.edges import Edges, reduced

_ANGLE_STEP = 6
_COARSE_TEMPLATE, _COARSE_PHOTO = 40, 96  # the longer side, in pixels
_CANDIDATES, _RIVAL_SHARE = 4, 0.7
_KNEE = 0.3  # of the strongest edges
_SCENE_SHIFT = 0.2  # of the photo's sides
# The share of its match that a scene loses by so far a shift, since a pattern in it may repeat.
_FAR_SCENE = 0.2
_MOST_STEPS, _SETTLED = 10, 0.04  # a step that moves no pixel further than this is the last


class Template(Stored):
    kind = "template"
    photo_size: tuple[Count, Count]
    scale: Annotated[float, Field(gt=0, le=1)]  # its pixels to one of the photo
    plane: StoredMatrix
    counts: StoredMatrix  # 1 where a pixel takes part in the match
    # The smallest turn, in degrees, after which the part looks the same; 0 for a round part.
    period: Annotated[float, Field(ge=0, le=360)] = 360.0
    # A scene is sought only near its usual place, since a pattern in it may repeat.
    is_scene: bool = False
    largest_turn: Annotated[float, Field(ge=0, le=180)] = 180.0
    # Of the photos that it was made from: their correlation with it, and x, y and angle.
    usual_match: float = 1.0
    usual_pose: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @model_validator(mode="after")
    def _has_pixels_to_match(self) -> "Template":
        if self.counts.shape != self.plane.shape or not self.counts.any():
            raise ValueError("the template's pixels do not fit its mask")
        return self

    def changed(self, **fields: object) -> "Template":
        return Template.model_validate({**self.model_dump(), **fields})

    @property
    def length(self) -> float:
        """In pixels of the photo."""
        return float(max(self.plane.shape) / self.scale)

    @property
    def least_match(self) -> float:
        """Below this there is no part. A broken part matches better than that."""
        return 0.35 * self.usual_match

    @cached_property
    def matcher(self) -> "Matcher":

        return Matcher(self)


_BROAD = np.ones((15, 15), np.uint8)
_ONE_STEP = (cv2.TERM_CRITERIA_COUNT, 1, 0)


@dataclass(frozen=True)
class Match:
    pose: Pose
    correlation: float


def plane_of(edges: Edges) -> Array:
    """What is matched. Broad edges, such as a shadow's, are dropped. Strong ones level off, so
    that a bright label or a few glints do not outweigh the outline."""
    narrow = cv2.morphologyEx(edges.strength, cv2.MORPH_TOPHAT, _BROAD)
    knee = _KNEE * float(np.quantile(narrow[::2, ::2], 0.995))
    return narrow / (narrow + max(knee, 1e-3))


def centred(size: Size, scale: float) -> Frame:
    """A picture round the upright part's centre, at `scale` pixels to one of the photo."""
    return Frame(scaling(1 / scale, 1 / scale) @ shift(-size[0] / 2, -size[1] / 2), size)


@dataclass(frozen=True)
class _Level:
    """The template at one scale."""

    plane: Array
    counts: Array  # 1 where a pixel takes part in the match
    frame: Frame

    def reduced(self, factor: float) -> "_Level":
        plane, frame = reduced(self.plane, factor)
        counts = reduced(self.counts.astype(np.float32), factor)[0] > 0.5
        return _Level(plane, counts.astype(np.uint8), self.frame.then(frame))

    def refine(self, plane: Array, frame: Frame, pose: Pose, turns: bool) -> Match:
        """The best pose near this one, in a plane that has this frame in the photo."""
        window = frame.inverse(frame.size).then(self.frame.at(pose))
        counts = self.counts * window.sample(np.ones(plane.shape, np.uint8), order="nearest")
        motion = cv2.MOTION_EUCLIDEAN if turns else cv2.MOTION_TRANSLATION
        seen, warp = window.sample(plane, "replicate"), np.eye(2, 3, dtype=np.float32)
        corners = np.column_stack([Frame.whole(self.frame.size).corners, np.ones(4)])
        for _ in range(_MOST_STEPS):
            try:
                correlation, proposed = cv2.findTransformECC(
                    self.plane, seen, warp.copy(), motion, _ONE_STEP, counts, 1
                )
            except cv2.error:  # Its way of saying that the two have nothing in common.
                return Match(pose, 0.0)
            # ECC divides its step by the correlation, so left alone it overshoots a poor match.
            change = (proposed - warp) * np.float32(correlation)
            warp += change
            if np.abs(corners @ change.T).max() < _SETTLED:
                break
        step = shift(0.5, 0.5) @ np.vstack([warp, (0, 0, 1)]) @ shift(-0.5, -0.5)
        moved = pose.matrix @ self.frame.matrix @ step @ np.linalg.inv(self.frame.matrix)
        # A few pixels match by chance, so what lies beyond the photo counts against the match.
        visible = np.count_nonzero(counts) / np.count_nonzero(self.counts)
        return Match(Pose.of_matrix(moved), float(correlation * np.sqrt(visible)))


class Matcher:
    """Finds one template in photos of one size."""

    def __init__(self, template: Template) -> None:
        plane, scale, photo = template.plane.astype(np.float32), template.scale, template.photo_size
        self._period = period = template.period
        self._photo = photo
        self._fine = _Level(plane, template.counts.astype(np.uint8), centred(size_of(plane), scale))
        self._middle = self._fine.reduced(0.5)
        self._factor = min(_COARSE_TEMPLATE / max(plane.shape), _COARSE_PHOTO / scale / max(photo))
        self._factor = min(self._factor, 1.0)
        self._coarse_scale = scale * self._factor
        # Room round the photo, so that the correlation does not wrap round into it.
        room = 0.5 * max(plane.shape) * self._factor
        side = cv2.getOptimalDFTSize(round(max(photo) * self._coarse_scale + room))
        self._canvas = Frame(scaling(1 / self._coarse_scale, 1 / self._coarse_scale), (side, side))
        count = max(round(period / _ANGLE_STEP), 1)
        angles = (np.arange(count) - count // 2) * period / count
        self._angles = angles[np.abs(angles) <= template.largest_turn]
        rim = (0.5 - _SCENE_SHIFT if template.is_scene else 0) * np.array(photo)
        left, top = (rim * self._coarse_scale).astype(int)
        right, bottom = np.ceil((photo - rim) * self._coarse_scale).astype(int)
        self._sought, self._corner = np.s_[top:bottom, left:right], np.array([left, top])
        self._usual = [Pose(photo[0] / 2, photo[1] / 2, 0)] if template.is_scene else []
        self._spectra = [self._spectrum(angle) for angle in self._angles]

    def _spectrum(self, angle: float) -> Array:
        """Of the turned template, with its centre at the origin."""
        counts = self._fine.counts.astype(np.float32)
        centred_plane = counts * (self._fine.plane - np.average(self._fine.plane, weights=counts))
        small, frame = reduced(centred_plane.astype(np.float32), self._factor)
        half = self._canvas.size[0] // 2
        to_part = turn(-angle) @ self._canvas.matrix @ shift(-half, -half)
        to_small = np.linalg.inv(self._fine.frame.then(frame).matrix) @ to_part
        turned = Frame(to_small, self._canvas.size).sample(small)
        return cv2.dft(np.roll(turned, (-half, -half), (0, 1)))

    def find(self, edges: Edges) -> Match:
        plane, turns = plane_of(edges), self._period > 0
        half, frame = reduced(plane, 0.5)
        matches = [
            self._middle.refine(half, edges.frame.then(frame), pose, turns)
            for pose in self._candidates(plane, edges.frame) + self._usual
        ]
        best = max(matches, key=self._merit)
        # The coarser correlation is kept: it is the more lenient with parts whose shape varies.
        return replace(best, pose=self._fine.refine(plane, edges.frame, best.pose, turns).pose)

    def _merit(self, match: Match) -> float:
        if not self._usual:
            return match.correlation
        away = np.abs(np.divide((match.pose.x, match.pose.y), self._photo) - 0.5).max()
        return float(match.correlation * (1 - _FAR_SCENE * away / _SCENE_SHIFT))

    def _candidates(self, plane: Array, frame: Frame) -> list[Pose]:
        """The few highest peaks of the correlation, over all places and angles."""
        small, reduction = reduced(plane, self._factor)
        to_small = frame.then(reduction).inverse(self._canvas.size).then(self._canvas)
        spectrum = cv2.dft(to_small.sample(small - np.median(small)))
        products = (cv2.mulSpectrums(spectrum, each, 0, conjB=True) for each in self._spectra)
        maps = np.array([cv2.idft(x, flags=cv2.DFT_REAL_OUTPUT)[self._sought] for x in products])
        least = _RIVAL_SHARE * maps.max()
        poses: list[Pose] = []
        while not poses or (len(poses) < _CANDIDATES and maps.max() > max(least, 0)):
            number, row, column = map(int, np.unravel_index(maps.argmax(), maps.shape))
            x, y = np.add(self._corner, (column, row)) / self._coarse_scale
            poses.append(Pose(x, y, self._angles[number]))
            turns = wrapped(self._angles - self._angles[number], self._period or 360)
            near = np.s_[max(row - 3, 0) : row + 4, max(column - 3, 0) : column + 4]
            maps[np.abs(turns) <= 2.5 * _ANGLE_STEP, *near] = -np.inf
        return poses

    def likeness_when_turned(self, angle: float) -> float:
        """The template's correlation with itself after a turn."""
        level = self._middle
        return level.refine(level.plane, level.frame, Pose(0, 0, angle), turns=False).correlation
