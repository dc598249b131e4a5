"""The picture that `explain` writes."""

import io
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path, PurePath

import cv2
import numpy as np
from PIL import Image

from qcsvm.core.arrays import Array, Matrix
from qcsvm.core.defect_map import DefectMap
from qcsvm.core.files import printable
from qcsvm.core.geometry import size_of
from qcsvm.core.labels import GOOD
from qcsvm.core.rows import Rows
from qcsvm.core.steps import SharedSteps
from qcsvm.data.images import Decoding, Photo, PhotoError
from qcsvm.data.photos import at_size
from qcsvm.data.store import pixel_digest
from qcsvm.model.branch import Branch
from qcsvm.model.inspection import Inspection
from qcsvm.model.model import Model
from qcsvm.model.occlusion import occlusion_heat
from qcsvm.pages import pictures as maps
from qcsvm.pages.pictures import BLUE_TO_RED, coloured, shown
from qcsvm.vision.regions import leading_crops

_GAP = 14
_TITLE_SIZE, _CAPTION_SIZE = 19, 14

_SIMILAR = 3
_MOST_CLASSES = 4
_PANEL_SIDE, _MAP_SIDE = 380, 760


Panel = tuple[Image.Image, str]


def montage(title: str, rows: Sequence[Sequence[Panel]], side: int) -> Image.Image:
    """Each picture is scaled to fit a square of that side, below its caption."""
    width = max(map(len, rows)) * (side + _GAP) - _GAP
    lines = [[_text(title, width, _TITLE_SIZE)]]
    for row in rows:
        lines.append([_text(caption, side, _CAPTION_SIZE) for _, caption in row])
        lines.append([shown(np.asarray(image.convert("RGB")), side) for image, _ in row])
    heights = [max(each.height for each in line) + _GAP // 2 for line in lines]
    whole = Image.new("RGB", (width + 2 * _GAP, sum(heights) + 2 * _GAP), "white")
    for line, top in zip(lines, accumulate(heights, initial=_GAP), strict=False):
        for column, each in enumerate(line):
            whole.paste(each, (_GAP + column * (side + _GAP), top))
    return whole


def _text(words: str, width: int, size: int) -> Image.Image:
    """By OpenCV, since Pillow's own font has no letters beyond ASCII."""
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
    """From the model's own map; without one, by covering one place after another.

    `photos` is the folder in which the training photos are looked for.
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
    """For each class, the guard's nearest exemplars; the classes with the nearest come first."""
    guard = branch.guard
    assert guard is not None
    classes = dict(enumerate(model.targets.classes)) or {-1: "training"}
    found = {
        name: guard.most_similar(distances, n, _SIMILAR).tolist() for n, name in classes.items()
    }
    names = sorted(
        (name for name in found if found[name]), key=lambda name: distances[found[name][0]]
    )
    return {name: found[name] for name in names}


def _nearest_good(
    model: Model, branch: Branch, distances: Array, photos: Path
) -> tuple[int, Array]:
    """Its region: from the photo where that is still in its place, and else from a preview."""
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
    """The close-ups show the located part upright, so that they show one place of both parts."""
    [pixels], region = photo.pictures(), SharedSteps(photo).after(leading_crops(branch.transforms))
    [own], peak = region.values.pictures(), np.add(defect_map.peak(size_of(pixels)), 0.5)
    x, y = region.frames[0].inverse(size_of(pixels)).to_source(peak).tolist()
    exemplar, good = _nearest_good(model, branch, distances, photos)
    heat = maps.overlay(pixels, defect_map, model.decision.threshold, _MAP_SIDE)
    legend = "defect map: yellow nears the threshold, and red is beyond it"
    same_place = maps.around(at_size(good, size_of(own)), x, y)
    return [
        [(maps.shown(pixels, _MAP_SIDE), "photo"), (heat, legend)],
        [
            (maps.around(own, x, y), "the most suspect place"),
            (same_place, f"the same place of a {_caption(branch, GOOD, exemplar)}"),
        ],
    ]


def _occlusion_panels(
    branch: Branch, picture: Array, heat: Matrix, similar: dict[str, list[int]]
) -> list[list[Panel]]:
    assert branch.guard is not None
    photo, limit = maps.shown(picture, _PANEL_SIDE), float(np.abs(heat).max()) or 1.0
    opacity = Image.fromarray((180 * (heat / limit).clip(0)).astype(np.uint8))
    raised = photo.convert("L").convert("RGB")
    raised.paste("red", mask=opacity.resize(photo.size))
    shares = coloured(0.5 + heat / (2 * limit), BLUE_TO_RED)
    scale = f"each place's share of the score\nfrom −{limit:.2g} (blue) to {limit:.2g} (red)"
    rows = [[(photo, "photo"), (raised, "what raises the score"), (shares, scale)]]
    for name, exemplars in list(similar.items())[:_MOST_CLASSES]:
        rows.append([(branch.guard.preview(x), _caption(branch, name, x)) for x in exemplars])
    return rows


def _caption(branch: Branch, class_name: str, exemplar: int) -> str:
    assert branch.guard is not None
    name = "/".join(PurePath(branch.guard.names[exemplar]).parts[-2:])
    return f"similar {class_name} photo\n{name}"
