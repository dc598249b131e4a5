"""What one photo shows before there is a template: a part on a belt, several, or a scene."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.geometry import Pose, size_of, turn, wrapped
from qcsvm.core.opencv import cv2
from qcsvm.vision.locate.edges import Edges, grown, touches_border

NEAR = 0.06  # of the part's length
_LONGER_SIDE = 224
_DUST = 0.02  # of the part's area


@dataclass(frozen=True)
class Survey:
    picture: Array
    edges: Edges
    part: Mask  # the largest object that is clear of the photo's border, with what lies near it
    is_alone: bool = False
    is_one_of_several: bool = False
    others: Mask | None = None  # what else is clear of the border, if that is more than dust

    @classmethod
    def of(cls, picture: Array) -> "Survey":
        edges = Edges.of(picture, min(_LONGER_SIDE / max(size_of(picture)), 1.0))
        objects = edges.objects()
        if not (clear := [each for each in objects if not touches_border(each)]):
            return cls(picture, edges, np.zeros(edges.strength.shape, bool))
        areas, total = [each.sum() for each in clear], sum(each.sum() for each in objects)
        has_rival = len(clear) > 1 and areas[1] > 0.3 * areas[0]
        near = grown(clear[0], NEAR * max(cv2.boundingRect(clear[0].astype(np.uint8))[2:]))
        part = np.logical_or.reduce([each for each in clear if (each & near).any()])
        is_alone = not has_rival and part.sum() > 0.5 * total and part.mean() > 0.002
        others = np.logical_or.reduce(clear) & ~part
        return cls(
            picture,
            edges,
            part,
            is_alone,
            has_rival and sum(areas) > 0.5 * total,
            others if others.sum() > _DUST * part.sum() else None,
        )

    def tightest_box(self) -> tuple[Pose, Array]:
        """Its pose and its sides. It is turned as little as can be, and only to save room."""
        points = self.edges.frame.to_source(np.argwhere(self.part)[:, ::-1] + 0.5)
        variances, axes = np.linalg.eigh(np.cov(points.T))
        along_axis = np.degrees(np.arctan2(axes[1, 1], axes[0, 1]))
        along_side = cv2.minAreaRect(points.astype(np.float32))[2]
        angles = [wrapped(-angle, 90) for angle in (along_axis, along_side, 0.0)]
        boxes = [np.quantile(points @ turn(angle)[:2, :2], (0, 1), axis=0) for angle in angles]
        areas = np.array([np.prod(box[1] - box[0]) for box in boxes])
        # An oblong part looks upright along its axis, and any other one as it lies.
        areas[0 if variances[1] > 1.5 * variances[0] else 2] *= 0.85
        angle, box = angles[areas.argmin()], boxes[areas.argmin()]
        x, y = turn(angle)[:2, :2] @ box.mean(axis=0)
        return Pose(x, y, angle), box[1] - box[0]


def alone_on_a_belt(surveys: list[Survey]) -> list[Survey]:
    """None where that is rare, or where smaller things may be pieces of the product.

    They are the belt's only if they stay in place while the part moves.
    """
    alone = [survey for survey in surveys if survey.is_alone]
    others = [survey.others for survey in alone if survey.others is not None]
    if 3 * len(alone) < len(surveys):
        return []
    if 3 * len(others) <= 2 * len(alone):
        return alone
    # A small thing that moves with the part leaves its place sooner than the part does.
    of_part = _overlap([survey.part for survey in alone])
    are_fixed = of_part < 0.9 and _overlap(others) > max(of_part, 0.6)
    return alone if are_fixed else []


def _overlap(masks: list[Mask]) -> float:
    """The share of a mask that the next one covers too, in the mean."""
    return float(np.mean([(x & y).sum() / x.sum() for x, y in pairwise([*masks, masks[0]])]))


def typical(surveys: list[Survey]) -> Survey:
    """The first whose part is of about the usual size."""
    areas = np.array([survey.part.sum() for survey in surveys])
    usual = np.quantile(areas, 0.5, method="higher")
    return surveys[int(np.argmax(np.abs(np.log(areas / usual)) < 0.2))]
