"""The picture that `qcsvm explain` writes, which shows why a photo got its score."""

import io
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import numpy as np
from PIL import Image

from qcsvm.core.arrays import Array, Matrix
from qcsvm.core.defect_map import DefectMap
from qcsvm.core.files import printable, short_name
from qcsvm.core.geometry import size_of
from qcsvm.core.labels import GOOD
from qcsvm.core.opencv import cv2
from qcsvm.core.rows import Rows
from qcsvm.core.steps import SharedSteps
from qcsvm.data.images import Decoding, Photo, PhotoError
from qcsvm.data.photos import at_size
from qcsvm.data.store import pixel_digest
from qcsvm.model.branch import Branch
from qcsvm.model.inspection import Inspection
from qcsvm.model.model import Model
from qcsvm.model.occlusion import occlusion_heat
from qcsvm.pages import pictures as drawing
from qcsvm.pages.pictures import BLUE_TO_RED, coloured, shown
from qcsvm.vision.regions import leading_crops

_GAP_PIXELS = 14
# Font sizes and the sides of panels are in pixels.
_TITLE_SIZE, _CAPTION_SIZE = 19, 14
_PANEL_SIDE, _MAP_SIDE = 380, 760

_SIMILAR_PER_CLASS = 3
_MAX_CLASSES_SHOWN = 4


Panel = tuple[Image.Image, str]  # A panel is an image with its caption.


def montage(title: str, rows: Sequence[Sequence[Panel]], side: int) -> Image.Image:
    """Lay out rows of captioned images under a title, each scaled to fit `side` pixels."""
    width = max(map(len, rows)) * (side + _GAP_PIXELS) - _GAP_PIXELS
    lines = [[_text(title, width, _TITLE_SIZE)]]
    for row in rows:
        lines.append([_text(caption, side, _CAPTION_SIZE) for _, caption in row])
        lines.append([shown(np.asarray(image.convert("RGB")), side) for image, _ in row])
    heights = [max(image.height for image in line) + _GAP_PIXELS // 2 for line in lines]
    whole = Image.new("RGB", (width + 2 * _GAP_PIXELS, sum(heights) + 2 * _GAP_PIXELS), "white")
    for line, top in zip(lines, accumulate(heights, initial=_GAP_PIXELS), strict=False):
        for column, image in enumerate(line):
            whole.paste(image, (_GAP_PIXELS + column * (side + _GAP_PIXELS), top))
    return whole


def _text(words: str, width: int, size: int) -> Image.Image:
    """Draw black text on white, wrapped to `width` pixels.

    OpenCV draws it, because Pillow's built-in font has no letters beyond ASCII.
    """
    letters, line_height = round(width / (0.58 * size)), round(1.4 * size)
    lines = [x for line in printable(words).splitlines() for x in textwrap.wrap(line, letters)]
    canvas = np.full((max(len(lines), 1) * line_height, width, 3), 255, np.uint8)
    for number, line in enumerate(lines):
        start = 0, number * line_height + size
        cv2.putText(canvas, line, start, (0, 0, 0), cv2.FontFace("sans"), size, 400)
    return Image.fromarray(canvas)


def explanation_png(
    model: Model, taken: Photo, view: str, name: str, photos: Path, jobs: int
) -> bytes:
    """Return a PNG that shows what raised a photo's score, beside similar training photos.

    It uses the model's defect map, or else measures how the score changes as each patch is
    occluded. `photos` is the folder in which the training photos are looked for.
    """
    photo = Rows.of_pictures(taken.pixels[None])
    [detail] = model.judge(photo, view, [taken.source_size])
    branch = model.branches_of(view)[detail.branch]
    guard_result = branch.guard_result(photo)
    assert guard_result is not None
    distances = guard_result.distances[0]
    if defect_map := detail.inspection.map:
        rows, side = _map_panels(model, branch, photo, defect_map, distances, photos), _MAP_SIDE
    else:
        heat, side = occlusion_heat(branch, photo, jobs), _PANEL_SIDE
        similar = _similar_photos(model, branch, distances)
        rows = _occlusion_panels(branch, branch.region_of(photo)[0], heat, similar)
    content = io.BytesIO()
    montage(_title(model, detail.inspection, name), rows, side).save(content, "PNG")
    return content.getvalue()


def _title(model: Model, inspection: Inspection, name: str) -> str:
    score = "" if inspection.score is None else f"score {inspection.score:.3f}"
    words = filter(None, [inspection.verdict, score])
    title = f"{name}: {', '.join(words)}"
    if model.targets.task == "inspection":
        title += f"\n{model.decision.rule}"
    return f"{title}\n{inspection.reason}".strip()


def _similar_photos(model: Model, branch: Branch, distances: Array) -> dict[str, list[int]]:
    """Return the indices of the most similar stored training photos, by class name.

    The class with the most similar photo comes first.
    """
    guard = branch.guard
    assert guard is not None
    classes = dict(enumerate(model.targets.classes)) or {-1: "training"}
    found = {
        name: guard.most_similar(distances, n, _SIMILAR_PER_CLASS).tolist()
        for n, name in classes.items()
    }
    names = sorted(
        (name for name in found if found[name]), key=lambda name: distances[found[name][0]]
    )
    return {name: found[name] for name in names}


def _nearest_good(
    model: Model, branch: Branch, distances: Array, photos: Path
) -> tuple[int, Array]:
    """Return the index and the inspected region of the most similar good training photo.

    The pixels come from its file if that is unchanged, or else from the model's small preview.
    """
    assert branch.guard is not None and isinstance(branch.reader, Decoding)
    exemplar = int(branch.guard.most_similar(distances, 0, 1)[0])
    path = photos / branch.guard.names[exemplar]
    with suppress(PhotoError, OSError, ValueError):
        if path.is_file():
            pixels = branch.reader.read(path).pixels
            if np.uint64(pixel_digest(pixels)) in model.training_digests:
                return exemplar, branch.region_of(Rows.of_pictures(pixels[None]))[0]
    exemplar, preview = branch.guard.nearest_good(distances)
    return exemplar, np.atleast_3d(np.asarray(preview))


def _map_panels(
    model: Model, branch: Branch, photo: Rows, defect_map: DefectMap, distances: Array, photos: Path
) -> list[list[Panel]]:
    """Return panels of the photo, its defect map, and close-ups of it and of a good part.

    A located part is turned upright, so that both close-ups show the same place.
    """
    [pixels] = photo.pictures()
    region = SharedSteps(photo).after(leading_crops(branch.transforms))
    [cropped] = region.values.pictures()
    peak = np.add(defect_map.peak(size_of(pixels)), 0.5)
    x, y = region.frames[0].inverse(size_of(pixels)).to_source(peak).tolist()
    exemplar, good = _nearest_good(model, branch, distances, photos)
    heat = drawing.overlay(pixels, defect_map, model.decision.threshold, _MAP_SIDE)
    legend = f"Defect map. {drawing.MAP_LEGEND}"
    same_place = drawing.crop_around(at_size(good, size_of(cropped)), x, y)
    return [
        [(drawing.shown(pixels, _MAP_SIDE), "photo"), (heat, legend)],
        [
            (drawing.crop_around(cropped, x, y), "the most suspect place"),
            (same_place, f"the same place of a {_caption(branch, GOOD, exemplar)}"),
        ],
    ]


def _occlusion_panels(
    branch: Branch, picture: Array, heat: Matrix, similar: dict[str, list[int]]
) -> list[list[Panel]]:
    """Return panels of the photo, its occlusion heat map, and similar training photos."""
    assert branch.guard is not None
    photo, limit = drawing.shown(picture, _PANEL_SIDE), float(np.abs(heat).max()) or 1.0
    raised = drawing.reddened(picture, heat, _PANEL_SIDE)
    shares = coloured(0.5 + heat / (2 * limit), BLUE_TO_RED)
    scale = f"each place's share of the score\nfrom −{limit:.2g} (blue) to {limit:.2g} (red)"
    rows = [[(photo, "photo"), (raised, "what raises the score"), (shares, scale)]]
    for name, exemplars in list(similar.items())[:_MAX_CLASSES_SHOWN]:
        rows.append([(branch.guard.preview(x), _caption(branch, name, x)) for x in exemplars])
    return rows


def _caption(branch: Branch, class_name: str, exemplar: int) -> str:
    assert branch.guard is not None
    name = short_name(branch.guard.names[exemplar])
    return f"similar {class_name} photo\n{name}"
