"""Making a template: one photo's edges at first, then the mean of all as they match it."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.geometry import Frame, Pose, median_pose, size_of
from qcsvm.features.locate.edges import Edges, grown
from qcsvm.features.locate.matching import centred, plane_of
from qcsvm.features.locate.survey import NEAR, Survey
from qcsvm.features.locate.template import Template

_TEMPLATE, _LARGEST_PHOTO = 144, 448  # longer sides, in pixels of the edges
_SCENE_MATCHED = 0.75  # the middle of a scene, whose rim moves in and out of view
_SCENE_TURN = 30
_HIGHEST_SYMMETRY = 12


@dataclass(frozen=True)
class Example:
    """A good photo's edges, and how a template matches them."""

    edges: Edges
    pose: Pose
    match: float = 1.0


def examples(template: Template, photos: list[Edges]) -> list[Example]:
    """Without the photos that seem to show no part."""
    matches = [template.matcher.find(edges) for edges in photos]
    least = np.median([match.correlation for match in matches]) / 2
    every = (Example(x, m.pose, m.correlation) for x, m in zip(photos, matches, strict=True))
    return [each for each in every if each.match >= least or least < 0]


def part_template(sample: list[Array], seed: Survey) -> Template:
    pose, extent = seed.tightest_box()
    blank, frame = _blank(seed.picture, extent + 2 * NEAR * extent.max())
    part = seed.edges.seen_in(frame.at(pose), seed.part.astype(np.uint8))
    blank = blank.changed(counts=grown(part, NEAR * max(frame.size)).astype(np.uint8))
    first = Example(Edges.of(seed.picture, blank.scale), pose)
    photos = [Edges.of(picture, blank.scale) for picture in sample]
    return _with_usual(_averaged(blank, first, photos), photos)


def scene_template(sample: list[Array], reference: Array | None) -> Template:
    """Of the middle of the photos. It is sought at any angle only where they need that."""
    size = np.array(size_of(sample[0]))
    blank, centre = _blank(sample[0], _SCENE_MATCHED * size)[0], Pose(size[0] / 2, size[1] / 2, 0)
    photos = [Edges.of(picture, blank.scale) for picture in sample]
    first = Example(photos[0] if reference is None else Edges.of(reference, blank.scale), centre)
    upright, turning = (
        _averaged(blank.changed(is_scene=True, largest_turn=x), first, photos)
        for x in (_SCENE_TURN, 180)
    )
    template = (
        turning if _low_match(turning, photos) > _low_match(upright, photos) + 0.1 else upright
    )
    if reference is None:
        # A scene has no centre or upright of its own, so it gets those of the usual photo.
        step = np.linalg.inv(Pose(*_with_usual(template, photos).usual_pose).matrix) @ centre.matrix
        found = examples(template, photos)
        moved = [replace(each, pose=Pose.of_matrix(each.pose.matrix @ step)) for each in found]
        template = _mean(template, moved)
    return _with_usual(template, photos)


def _with_usual(template: Template, photos: list[Edges]) -> Template:
    found = examples(template, photos)
    match = float(np.median([each.match for each in found]))
    pose = median_pose([each.pose for each in found], template.period)
    return template.changed(usual_match=max(match, 0.1), usual_pose=astuple(pose))


def _low_match(template: Template, photos: list[Edges]) -> float:
    return float(np.quantile([template.matcher.find(each).correlation for each in photos], 0.25))


def _blank(picture: Array, extent: Array) -> tuple[Template, Frame]:
    scale = min(_TEMPLATE / extent.max(), _LARGEST_PHOTO / max(size_of(picture)), 1.0)
    width, height = (max(round(side * scale), 8) for side in extent)
    ones = np.ones((height, width), np.uint8)
    template = Template(photo_size=size_of(picture), scale=scale, plane=ones, counts=ones)
    return template, centred((width, height), scale)


def _mean(template: Template, found: list[Example]) -> Template:
    frame = centred(size_of(template.plane), template.scale)
    planes = [x.edges.seen_in(frame.at(x.pose), plane_of(x.edges), "replicate") for x in found]
    return template.changed(plane=np.mean(planes, axis=0, dtype=np.float32))


def _averaged(blank: Template, first: Example, photos: list[Edges]) -> Template:
    template = _mean(blank, [first])
    for _ in range(2):
        found = examples(template, photos)
        template = _mean(blank, found)
        if blank.largest_turn == 180:
            usual_match = float(np.median([each.match for each in found]))
            template = template.changed(period=_period(template, usual_match))
    return template


def _period(template: Template, usual_match: float) -> float:
    """A part is symmetric where it is about as like its turned self as like other good parts."""
    enough = 1 - max(1.3 * (1 - usual_match), 0.03)
    orders = range(2, _HIGHEST_SYMMETRY + 1)
    alike = [x for x in orders if template.matcher.likeness_when_turned(360 / x) >= enough]
    return 0.0 if len(alike) == len(orders) else 360 / max(alike, default=1)
