"""Learning a locator from good photos alone.

The photos come in an order that depends on their content only, and the first few make the template.
"""

import io
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.geometry import Frame, Pose, median_pose, shift, size_of
from qcsvm.core.opencv import cv2
from qcsvm.data.images import as_image
from qcsvm.vision.locate.edges import Edges, disc, grown, touches_border
from qcsvm.vision.locate.locator import Locator, covered, with_belt
from qcsvm.vision.locate.matching import Template, centred, plane_of
from qcsvm.vision.locate.pose_limits import PoseLimits, Sighting
from qcsvm.vision.locate.survey import NEAR, Survey, alone_on_a_belt, typical

_TEMPLATE, _LARGEST_PHOTO = 144, 448  # longer sides, in pixels of the edges
_SCENE_MATCHED = 0.75  # the middle of a scene, whose rim moves in and out of view
_SCENE_TURN = 30
_HIGHEST_SYMMETRY = 12

TEMPLATE_PHOTOS, OUTLINE_PHOTOS, TRIAL_PHOTOS = 6, 40, 20
_MARGIN, _WINDOW_STEP = 0.025, 0.03  # shares of the part's size
# Where parts vary in shape and photos are few, the next one reaches further than any so far.
_FOR_VARIED_PARTS = 4.0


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


def fit_locator(good: Sequence[Array], reference: Array | None = None) -> Locator:
    """From pictures of one size, which are read one at a time. The first 40 set the limits.

    A reference photo fixes the part's centre and what is upright, whatever the others are.
    """
    sample = _first(good, TEMPLATE_PHOTOS)
    alone = alone_on_a_belt([Survey.of(picture) for picture in sample])
    if reference is not None and alone and (survey := Survey.of(reference)).part.any():
        alone = [survey]
    is_on_belt = bool(alone)
    template = (
        part_template(sample, typical(alone)) if is_on_belt else scene_template(sample, reference)
    )
    count = min(len(good), OUTLINE_PHOTOS)
    found = examples(template, [Edges.of(good[number], template.scale) for number in range(count)])
    width, height = template.photo_size
    window, outline, fixtures = (-(width // 2), -(height // 2), width, height), None, None
    seen = [Sighting(each.pose, each.match) for each in found]
    if is_on_belt:
        window, outline = _outline(template, found)
        frame = Frame(shift(*window[:2]), window[2:]).resized(size_of(outline))
        fixtures = _fixtures(found, outline, frame)
        seen = [
            with_belt(own, x.edges, outline, frame.at(x.pose), fixtures, template.matcher)
            for own, x in zip(seen, found, strict=True)
        ]
    limits = PoseLimits.fit(seen, template)
    locator = Locator(
        template=template, window=window, outline=outline, fixtures=fixtures, limits=limits
    )
    best = max(map(locator.locate, sample), key=lambda each: each.sighting.match)
    as_image(best.picture).save(file := io.BytesIO(), "JPEG", quality=90)
    return locator.model_copy(update={"pattern": np.frombuffer(file.getvalue(), np.uint8)})


def _first(pictures: Sequence[Array], count: int) -> list[Array]:
    return [pictures[number] for number in range(min(len(pictures), count))]


def _outline(template: Template, found: list[Example]) -> tuple[tuple[int, int, int, int], Array]:
    """The window, and in it what the parts cover."""
    side, breadth = 2 * max(template.plane.shape), np.sqrt(template.plane.size)
    canvas = centred((side, side), template.scale)
    own = centred(size_of(template.plane), template.scale)
    core = own.inverse(canvas.size).then(canvas).sample(template.counts) > 0
    parts, sure = np.stack([_silhouette(x, canvas.at(x.pose), core) for x in found], axis=1)
    marked = sure.any(axis=0) | (parts.mean(axis=0) >= 0.3)
    margin = _MARGIN + _FOR_VARIED_PARTS * (1 - template.usual_match) / max(len(found), 10)
    marked = grown(marked if marked.any() else core, margin * breadth).astype(np.uint8)
    contours, _ = cv2.findContours(marked, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    marked = cv2.drawContours(marked, contours, -1, 1, cv2.FILLED)
    left, top, width, height = cv2.boundingRect(marked)
    corners = canvas.to_source(np.array([(left, top), (left + width, top + height)]))
    # In steps, so that one more photo seldom changes it.
    step = max(round(_WINDOW_STEP * breadth / template.scale), 1)
    start, stop = np.floor(corners[0] / step) * step, np.ceil(corners[1] / step) * step
    left, top, width, height = map(int, (*start, *(stop - start)))
    size = round(width * template.scale), round(height * template.scale)
    frame = Frame(shift(left, top), (width, height)).resized(size)
    return (left, top, width, height), canvas.inverse(size).then(frame).sample(marked)


def _silhouette(example: Example, frame: Frame, core: Mask) -> tuple[Mask, Mask]:
    """What may be the part, and what surely is: faint edges and specks count only if they recur."""
    edges, part = example.edges, np.zeros_like(core)
    for each in edges.objects():
        upright = edges.seen_in(frame, each.astype(np.uint8)) > 0
        # What runs out of the photo is not all the part's: a rail, or the next part.
        if (upright & core).any():
            part |= upright & core if touches_border(each) else upright
    _, labels = cv2.connectedComponents(part.astype(np.uint8))
    body = part & (labels == np.bincount(labels[part], minlength=1).argmax())
    strength = edges.seen_in(frame, edges.strength)
    return part, body & (strength > 0.3 * np.quantile(strength[core], 0.95))


def _fixtures(found: list[Example], outline: Array, frame: Frame) -> Array:
    """The usual edges beside the part, with room for the camera to shake and the light to vary."""
    belts = [
        np.where(covered(x.edges, outline, frame.at(x.pose)), 0, x.edges.strength) for x in found
    ]
    return 2 * cv2.dilate(np.median(belts, axis=0).astype(np.float32), disc(2))


def useful_locator(good: Sequence[Array]) -> Locator | None:
    """One only where a part or scene is found each time, and it moves or has belt round it.

    Textures, loose objects and parts that fill the photo and lie still gain nothing.
    """
    sample = _first(good, TRIAL_PHOTOS)
    if len(sample) < 3 or len({picture.shape for picture in sample}) > 1:
        return None
    if min(size_of(sample[0])) < 48:
        return None
    locator = fit_locator(sample)
    # The template's own photos match it better than others would.
    unseen = sample[TEMPLATE_PHOTOS:] if len(sample) > TEMPLATE_PHOTOS + 2 else sample
    seen = [locator.sight(picture) for picture in unseen]
    match = np.quantile([each.match for each in seen], 0.25)
    are_several = np.mean([Survey.of(picture).is_one_of_several for picture in sample]) > 0.5
    photo = np.array(locator.template.photo_size)
    corners = np.array([locator.frame.at(each.pose).corners for each in seen])
    movement = np.median(np.linalg.norm(corners - np.median(corners, axis=0), axis=2)) / photo.max()
    has_belt = locator.part_mask.sum() < 0.6 * photo.prod()
    is_found = match >= (0.85 if are_several else 0.6)
    return locator if is_found and (has_belt or movement > 0.01) else None
