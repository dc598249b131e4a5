"""The picture that `explain` writes."""

import io
import warnings
from pathlib import PurePath

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from qcsvm.base.files import printable
from qcsvm.data.images import as_image
from qcsvm.inspection.occlusion import Explanation
from qcsvm.model.decision import scores_of
from qcsvm.model.model import Model

_SIMILAR = 3
_MOST_CLASSES = 4
_PANEL_INCHES = 3.4


def similar_photos(model: Model, explanation: Explanation) -> dict[str, list[int]]:
    """For each class, the guard's nearest exemplars; the classes with the nearest come first."""
    guard, likeness = model.guard, explanation.judgement.likeness
    assert guard is not None and likeness is not None
    distances = likeness.distances[0]
    classes = dict(enumerate(model.targets.classes)) or {-1: "training"}
    found = {
        name: guard.most_similar(distances, n, _SIMILAR).tolist() for n, name in classes.items()
    }
    names = sorted(
        (name for name in found if found[name]), key=lambda name: distances[found[name][0]]
    )
    return {name: found[name] for name in names}


def explanation_png(model: Model, explanation: Explanation, name: str) -> bytes:
    guard, judgement, heat = model.guard, explanation.judgement, explanation.heat
    assert guard is not None
    similar = list(similar_photos(model, explanation).items())[:_MOST_CLASSES]
    height = _PANEL_INCHES * min(heat.shape[0] / heat.shape[1], 1.2) + 0.5
    verdict, reason = judgement.verdicts[0]
    title = f"{name}: {verdict} score {scores_of(judgement.outputs)[0]:.3f}"
    if model.targets.classes:
        title = title.replace(f"{verdict} score", f"{verdict}, score")
    if model.targets.task == "inspection":
        title += f" against a threshold of {model.decision.threshold:.3f}"
    with rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        size = _SIMILAR * _PANEL_INCHES, height * (1 + len(similar)) + 0.6
        figure = Figure(figsize=size, layout="constrained")
        figure.suptitle(printable(f"{title}\n{reason}".strip()), fontsize=11)
        panels = figure.subplots(1 + len(similar), _SIMILAR, squeeze=False)
        for panel in panels.flat:
            panel.set_axis_off()
        photo, limit = as_image(explanation.picture), float(np.abs(heat).max()) or 1.0
        _show(panels[0, 0], photo, "photo")
        _show(panels[0, 1], photo.convert("L"), "what raises the score")
        panels[0, 1].imshow(
            np.ones_like(heat), "autumn_r", vmin=0, alpha=0.7 * (heat / limit).clip(0)
        )
        colours = panels[0, 2].imshow(heat, "RdBu_r", vmin=-limit, vmax=limit)
        panels[0, 2].set_title("each place's share of the score", fontsize=9)
        figure.colorbar(colours, cax=panels[0, 2].inset_axes((1.03, 0, 0.04, 1)))
        for row, (class_name, exemplars) in zip(panels[1:], similar, strict=True):
            for panel, exemplar in zip(row, exemplars, strict=False):
                name = "/".join(PurePath(guard.names[exemplar]).parts[-2:])
                caption = f"similar {class_name} photo\n{'…' * (len(name) > 42)}{name[-42:]}"
                _show(panel, guard.preview(exemplar), caption)
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=110)
    return content.getvalue()


def _show(panel: Axes, image: Image.Image, caption: str) -> None:
    panel.imshow(image, "gray", vmin=0, vmax=255)
    panel.set_title(printable(caption), fontsize=9)
