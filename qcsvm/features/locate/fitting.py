"""Learning a locator from good photos alone.

The photos come in an order that depends on their content only, and the first few make the template.
"""

import io
from collections.abc import Sequence

import numpy as np

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.geometry import Frame, shift, size_of
from qcsvm.core.opencv import cv2
from qcsvm.data.images import as_image
from qcsvm.features.locate.averaging import Example, examples, part_template, scene_template
from qcsvm.features.locate.belt import covered, with_belt
from qcsvm.features.locate.edges import Edges, disc, grown, touches_border
from qcsvm.features.locate.limits import PoseLimits, Sighting
from qcsvm.features.locate.locator import Locator
from qcsvm.features.locate.matching import centred
from qcsvm.features.locate.survey import Survey, alone_on_a_belt, typical
from qcsvm.features.locate.template import Template

TEMPLATE_PHOTOS, OUTLINE_PHOTOS, TRIAL_PHOTOS = 6, 40, 20
_MARGIN, _WINDOW_STEP = 0.025, 0.03  # shares of the part's size
# Where parts vary in shape and photos are few, the next one reaches further than any so far.
_FOR_VARIED_PARTS = 4.0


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
