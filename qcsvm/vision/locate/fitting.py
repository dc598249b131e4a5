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
from qcsvm.vision.locate.constants import TUNING
from qcsvm.vision.locate.edges import Edges, disc, grown, touches_border
from qcsvm.vision.locate.locator import Locator, covered, with_belt
from qcsvm.vision.locate.matching import Template, centred, plane_of
from qcsvm.vision.locate.pose_limits import PoseLimits, Sighting
from qcsvm.vision.locate.survey import PhotoObjects, alone_on_a_belt, typical


@dataclass(frozen=True)
class _MatchedPhoto:
    """A good photo's edges, with the pose and the correlation at which a template matches."""

    edges: Edges
    pose: Pose
    match: float = 1.0


def _matched(template: Template, photos: list[Edges]) -> list[_MatchedPhoto]:
    """Find the template in each photo, and drop those that match under half as well as usual."""
    matches = [template.matcher.find(edges) for edges in photos]
    least = np.median([match.correlation for match in matches]) / 2
    return [
        _MatchedPhoto(edges, match.pose, match.correlation)
        for edges, match in zip(photos, matches, strict=True)
        if match.correlation >= least or least < 0
    ]


def _part_template(sample: list[Array], start: PhotoObjects) -> Template:
    """Make the template of a part on a belt, starting from its outline in one photo."""
    pose, extent = start.tightest_box()
    blank, frame = _blank(start.picture, extent + 2 * TUNING.near_share * extent.max())
    part = start.edges.seen_in(frame.at(pose), start.part.astype(np.uint8))
    blank = blank.changed(counts=grown(part, TUNING.near_share * max(frame.size)).astype(np.uint8))
    first = _MatchedPhoto(Edges.of(start.picture, blank.scale), pose)
    photos = [Edges.of(picture, blank.scale) for picture in sample]
    return _with_usual(_averaged(blank, first, photos), photos)


def _scene_template(sample: list[Array], reference: Array | None) -> Template:
    """Make a template of the middle of the photos, sought at any angle only if they need that."""
    size = np.array(size_of(sample[0]))
    blank, _ = _blank(sample[0], TUNING.scene_share * size)
    centre = Pose(size[0] / 2, size[1] / 2, 0)
    photos = [Edges.of(picture, blank.scale) for picture in sample]
    first = _MatchedPhoto(
        photos[0] if reference is None else Edges.of(reference, blank.scale), centre
    )
    upright, turning = (
        _averaged(blank.changed(is_scene=True, largest_turn=turn), first, photos)
        for turn in (TUNING.scene_turn, 180)
    )
    needs_turning = (
        _low_match(turning, photos) > _low_match(upright, photos) + TUNING.gain_from_turning
    )
    template = turning if needs_turning else upright
    if reference is None:
        # A scene has no centre or upright of its own, so it gets those of the usual photo.
        step = np.linalg.inv(Pose(*_with_usual(template, photos).usual_pose).matrix) @ centre.matrix
        found = _matched(template, photos)
        moved = [replace(each, pose=Pose.of_matrix(each.pose.matrix @ step)) for each in found]
        template = _mean(template, moved)
    return _with_usual(template, photos)


def _with_usual(template: Template, photos: list[Edges]) -> Template:
    """Record in the template its median correlation and pose in these photos."""
    found = _matched(template, photos)
    match = float(np.median([each.match for each in found]))
    pose = median_pose([each.pose for each in found], template.period)
    return template.changed(
        usual_match=max(match, TUNING.least_usual_match), usual_pose=astuple(pose)
    )


def _low_match(template: Template, photos: list[Edges]) -> float:
    """Return the lower quartile of the template's correlations with the photos."""
    return float(np.quantile([template.matcher.find(each).correlation for each in photos], 0.25))


def _blank(picture: Array, extent: Array) -> tuple[Template, Frame]:
    """Return an empty template and its frame, for a width and height in pixels of the photo."""
    scale = min(TUNING.template_side / extent.max(), TUNING.photo_side / max(size_of(picture)), 1.0)
    width, height = (max(round(side * scale), 8) for side in extent)
    ones = np.ones((height, width), np.uint8)
    template = Template(photo_size=size_of(picture), scale=scale, plane=ones, counts=ones)
    return template, centred((width, height), scale)


def _mean(template: Template, found: list[_MatchedPhoto]) -> Template:
    """Return the template with the mean of the photos' aligned edges as its picture."""
    frame = centred(size_of(template.plane), template.scale)
    planes = [
        photo.edges.seen_in(frame.at(photo.pose), plane_of(photo.edges), "replicate")
        for photo in found
    ]
    return template.changed(plane=np.mean(planes, axis=0, dtype=np.float32))


def _averaged(blank: Template, first: _MatchedPhoto, photos: list[Edges]) -> Template:
    """Make a template from one photo, then twice align all photos with it and average them."""
    template = _mean(blank, [first])
    for _ in range(2):
        found = _matched(template, photos)
        template = _mean(blank, found)
        if blank.largest_turn == 180:
            usual_match = float(np.median([each.match for each in found]))
            template = template.changed(period=_period(template, usual_match))
    return template


def _period(template: Template, usual_match: float) -> float:
    """Return the smallest turn, in degrees, after which the part looks the same; 0 if it is round.

    A part is symmetric where it is about as like its turned self as like other good parts.
    """
    enough = 1 - max(TUNING.symmetry_mismatch * (1 - usual_match), TUNING.symmetry_slack)
    orders = range(2, TUNING.highest_symmetry + 1)
    alike = [n for n in orders if template.matcher.likeness_when_turned(360 / n) >= enough]
    return 0.0 if len(alike) == len(orders) else 360 / max(alike, default=1)


def fit_locator(good: Sequence[Array], reference: Array | None = None) -> Locator:
    """Learn a part's template, outline and pose limits from good pictures of one size.

    Only the first 40 pictures are read. A reference photo fixes the part's centre and what is
    upright, whatever the others show.
    """
    sample = _first(good, TUNING.template_photos)
    alone = alone_on_a_belt([PhotoObjects.of(picture) for picture in sample])
    if reference is not None and alone and (objects := PhotoObjects.of(reference)).part.any():
        alone = [objects]
    is_on_belt = bool(alone)
    template = (
        _part_template(sample, typical(alone)) if is_on_belt else _scene_template(sample, reference)
    )
    count = min(len(good), TUNING.outline_photos)
    found = _matched(template, [Edges.of(good[number], template.scale) for number in range(count)])
    width, height = template.photo_size
    window = (-(width // 2), -(height // 2), width, height)
    outline = fixtures = None
    seen = [Sighting(each.pose, each.match) for each in found]
    if is_on_belt:
        window, outline = _outline(template, found)
        frame = Frame(shift(*window[:2]), window[2:]).resized(size_of(outline))
        fixtures = _fixtures(found, outline, frame)
        seen = [
            with_belt(
                sighting, photo.edges, outline, frame.at(photo.pose), fixtures, template.matcher
            )
            for sighting, photo in zip(seen, found, strict=True)
        ]
    limits = PoseLimits.fit(seen, template)
    locator = Locator(
        template=template, window=window, outline=outline, fixtures=fixtures, limits=limits
    )
    best = max(map(locator.locate, sample), key=lambda each: each.sighting.match)
    file = io.BytesIO()
    as_image(best.picture).save(file, "JPEG", quality=90)
    return locator.model_copy(update={"pattern": np.frombuffer(file.getvalue(), np.uint8)})


def _first(pictures: Sequence[Array], count: int) -> list[Array]:
    return [pictures[number] for number in range(min(len(pictures), count))]


def _outline(
    template: Template, found: list[_MatchedPhoto]
) -> tuple[tuple[int, int, int, int], Array]:
    """Return the rectangle to cut out, and a reduced mask of where in it good parts may reach.

    The rectangle is a left, top, width and height, in pixels of the photo from the part's centre.
    """
    side = 2 * max(template.plane.shape)
    breadth = np.sqrt(template.plane.size)
    canvas = centred((side, side), template.scale)
    matched_area = centred(size_of(template.plane), template.scale)
    core = matched_area.inverse(canvas.size).then(canvas).sample(template.counts) > 0
    parts, sure = np.stack(
        [_silhouette(photo, canvas.at(photo.pose), core) for photo in found], axis=1
    )
    marked = sure.any(axis=0) | (parts.mean(axis=0) >= TUNING.recurring_share)
    mismatch = 1 - template.usual_match
    margin = TUNING.outline_margin + TUNING.margin_for_variation * mismatch / max(len(found), 10)
    marked = grown(marked if marked.any() else core, margin * breadth).astype(np.uint8)
    contours, _ = cv2.findContours(marked, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    marked = cv2.drawContours(marked, contours, -1, 1, cv2.FILLED)
    left, top, width, height = cv2.boundingRect(marked)
    corners = canvas.to_source(np.array([(left, top), (left + width, top + height)]))
    step = max(round(TUNING.window_step * breadth / template.scale), 1)
    start, stop = np.floor(corners[0] / step) * step, np.ceil(corners[1] / step) * step
    left, top, width, height = map(int, (*start, *(stop - start)))
    size = round(width * template.scale), round(height * template.scale)
    frame = Frame(shift(left, top), (width, height)).resized(size)
    return (left, top, width, height), canvas.inverse(size).then(frame).sample(marked)


def _silhouette(photo: _MatchedPhoto, frame: Frame, core: Mask) -> tuple[Mask, Mask]:
    """Return two upright masks for one photo: all that may be the part, and what surely is.

    `core` is the area that the template matches. Faint edges and loose specks are not sure.
    """
    edges = photo.edges
    part = np.zeros_like(core)
    for mask in edges.objects():
        upright = edges.seen_in(frame, mask.astype(np.uint8)) > 0
        # What runs out of the photo is not all the part's: a rail, or the next part.
        if (upright & core).any():
            part |= upright & core if touches_border(mask) else upright
    _, labels = cv2.connectedComponents(part.astype(np.uint8))
    body = part & (labels == np.bincount(labels[part], minlength=1).argmax())
    strength = edges.seen_in(frame, edges.strength)
    return part, body & (strength > TUNING.strong_edge_share * np.quantile(strength[core], 0.95))


def _fixtures(found: list[_MatchedPhoto], outline: Array, frame: Frame) -> Array:
    """Return the edge strengths that the belt itself may show, such as those of its rails.

    They are widened and doubled, so that the camera may shake and the light may vary.
    """
    belts = [
        np.where(covered(photo.edges, outline, frame.at(photo.pose)), 0, photo.edges.strength)
        for photo in found
    ]
    return 2 * cv2.dilate(np.median(belts, axis=0).astype(np.float32), disc(2))


def useful_locator(good: Sequence[Array]) -> Locator | None:
    """Return a locator for these good photos if locating would help, and otherwise None.

    It helps where a part or scene is found each time, and either moves or has belt round it.
    Textures, loose objects and parts that fill the photo and lie still gain nothing.
    """
    sample = _first(good, TUNING.trial_photos)
    if len(sample) < 3 or len({picture.shape for picture in sample}) > 1:
        return None
    if min(size_of(sample[0])) < TUNING.least_trial_side:
        return None
    locator = fit_locator(sample)
    # The template's own photos match it better than others would.
    unseen = (
        sample[TUNING.template_photos :] if len(sample) > TUNING.template_photos + 2 else sample
    )
    seen = [locator.sight(picture) for picture in unseen]
    match = np.quantile([each.match for each in seen], 0.25)
    are_several = np.mean([PhotoObjects.of(picture).is_one_of_several for picture in sample]) > 0.5
    photo = np.array(locator.template.photo_size)
    corners = np.array([locator.frame.at(each.pose).corners for each in seen])
    movement = np.median(np.linalg.norm(corners - np.median(corners, axis=0), axis=2)) / photo.max()
    has_belt = locator.part_mask.sum() < TUNING.useful_coverage * photo.prod()
    is_found = match >= (TUNING.useful_match_among_several if are_several else TUNING.useful_match)
    return locator if is_found and (has_belt or movement > TUNING.useful_movement) else None
