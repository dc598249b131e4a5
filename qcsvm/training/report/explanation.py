"""The picture that `explain` writes."""

import io
import warnings
from contextlib import suppress
from pathlib import Path, PurePath

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from qcsvm.core.arrays import Array, Matrix
from qcsvm.core.files import printable
from qcsvm.core.rows import Rows
from qcsvm.data.images import Decoding, PhotoError, as_image
from qcsvm.data.labels import GOOD
from qcsvm.data.store import pixel_digest
from qcsvm.model.branch import Branch
from qcsvm.model.decision import scores_of
from qcsvm.model.defect_map import DefectMap
from qcsvm.model.model import Judgement, Model
from qcsvm.model.occlusion import occlusion_heat
from qcsvm.training.report import maps

_SIMILAR = 3
_MOST_CLASSES = 4
_PANEL_INCHES = 3.4
_MAP_INCHES = 7.0


def explanation_png(model: Model, pixels: Array, view: str, name: str, jobs: int) -> bytes:
    """From the model's own map; without one, by covering one place after another."""
    photo = Rows.of_pictures(pixels[None])
    judgement = model.judge(photo, view)
    branch = model.branches_of(view)[judgement.worst[0]]
    similar = _similar_photos(model, branch, judgement)
    with rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        if defect_map := judgement.maps[0]:
            figure = _map_figure(
                model, branch, pixels, defect_map, _nearest_good(model, branch, judgement)
            )
        else:
            heat = occlusion_heat(branch, photo, jobs)
            figure = _occlusion_figure(branch, branch.region_of(photo)[0], heat, similar)
        figure.suptitle(printable(_title(model, judgement, name)), fontsize=11)
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=110)
    return content.getvalue()


def _title(model: Model, judgement: Judgement, name: str) -> str:
    verdict, reason = judgement.verdicts[0]
    words = filter(None, [verdict, f"score {scores_of(judgement.outputs)[0]:.3f}"])
    title = f"{name}: {', '.join(words)}"
    if model.targets.task == "inspection":
        title += f" against a threshold of {model.decision.threshold:.3f}"
    return f"{title}\n{reason}".strip()


def _similar_photos(model: Model, branch: Branch, judgement: Judgement) -> dict[str, list[int]]:
    """For each class, the guard's nearest exemplars; the classes with the nearest come first."""
    guard, guard_result = branch.guard, judgement.guard_results[judgement.worst[0]]
    assert guard is not None and guard_result is not None
    distances = guard_result.distances[0]
    classes = dict(enumerate(model.targets.classes)) or {-1: "training"}
    found = {
        name: guard.most_similar(distances, n, _SIMILAR).tolist() for n, name in classes.items()
    }
    names = sorted(
        (name for name in found if found[name]), key=lambda name: distances[found[name][0]]
    )
    return {name: found[name] for name in names}


def _nearest_good(model: Model, branch: Branch, judgement: Judgement) -> tuple[int, Image.Image]:
    """The photo itself where it is still in its place, and else one of the model's previews."""
    guard_result = judgement.guard_results[judgement.worst[0]]
    assert (
        branch.guard is not None
        and guard_result is not None
        and isinstance(branch.reader, Decoding)
    )
    exemplar = int(branch.guard.most_similar(guard_result.distances[0], 0, 1)[0])
    path = Path(branch.guard.names[exemplar])
    with suppress(PhotoError, OSError, ValueError):
        if path.is_file():
            pixels = branch.reader.read(path).pixels
            if np.uint64(pixel_digest(pixels)) in model.training_digests:
                return exemplar, maps.shown(pixels, 900)
    return branch.guard.nearest_good(guard_result.distances[0])


def _map_figure(
    model: Model,
    branch: Branch,
    pixels: Array,
    defect_map: DefectMap,
    good: tuple[int, Image.Image],
) -> Figure:
    height, width, _ = pixels.shape
    inches = _MAP_INCHES * min(width / height, 1), _MAP_INCHES * min(height / width, 1)
    figure = Figure(figsize=(max(2 * inches[0], 7), 2 * inches[1] + 1.4), layout="constrained")
    (photo, drawn), (similar, near) = figure.subplots(2, 2)
    _show(photo, maps.shown(pixels, 900), "photo")
    heat = maps.overlay(pixels, defect_map, model.decision.threshold, 900)
    _show(drawn, heat, "defect map: yellow nears the threshold, and red is beyond it")
    _show(similar, good[1], _caption(branch, GOOD, good[0]))
    _show(near, maps.close_up(pixels, defect_map), "the most suspect place")
    return figure


def _occlusion_figure(
    branch: Branch, picture: Array, heat: Matrix, similar: dict[str, list[int]]
) -> Figure:
    assert branch.guard is not None
    classes = list(similar.items())[:_MOST_CLASSES]
    height = _PANEL_INCHES * min(heat.shape[0] / heat.shape[1], 1.2) + 0.5
    size = _SIMILAR * _PANEL_INCHES, height * (1 + len(classes)) + 0.6
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(1 + len(classes), _SIMILAR, squeeze=False)
    for panel in panels.flat:
        panel.set_axis_off()
    photo, limit = as_image(picture), float(np.abs(heat).max()) or 1.0
    _show(panels[0, 0], photo, "photo")
    _show(panels[0, 1], photo.convert("L"), "what raises the score")
    panels[0, 1].imshow(np.ones_like(heat), "autumn_r", vmin=0, alpha=0.7 * (heat / limit).clip(0))
    colours = panels[0, 2].imshow(heat, "RdBu_r", vmin=-limit, vmax=limit)
    panels[0, 2].set_title("each place's share of the score", fontsize=9)
    figure.colorbar(colours, cax=panels[0, 2].inset_axes((1.03, 0, 0.04, 1)))
    for row, (class_name, exemplars) in zip(panels[1:], classes, strict=True):
        for panel, exemplar in zip(row, exemplars, strict=False):
            _show(panel, branch.guard.preview(exemplar), _caption(branch, class_name, exemplar))
    return figure


def _caption(branch: Branch, class_name: str, exemplar: int) -> str:
    assert branch.guard is not None
    name = "/".join(PurePath(branch.guard.names[exemplar]).parts[-2:])
    return f"similar {class_name} photo\n{'…' * (len(name) > 42)}{name[-42:]}"


def _show(panel: Axes, image: Image.Image, caption: str) -> None:
    panel.set_axis_off()
    panel.imshow(image, "gray", vmin=0, vmax=255)
    panel.set_title(printable(caption), fontsize=9)
