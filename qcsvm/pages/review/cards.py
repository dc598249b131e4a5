"""What the page holds of each photo: its facts, and its pictures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from qcsvm.core.arrays import Array
from qcsvm.core.defect_map import DefectMap
from qcsvm.core.files import printable
from qcsvm.data.catalogue import PhotoRecord
from qcsvm.data.images import PhotoError, resized, size_with_area
from qcsvm.model.file import ModelFile
from qcsvm.model.inspector import identified, inspect_photos
from qcsvm.pages import pictures as maps
from qcsvm.pages.pictures import data_uri
from qcsvm.pages.rendering import as_taken
from qcsvm.pages.review.similar import Similar
from qcsvm.pages.review.sources import JudgedPhoto

_HEAT_AREA = 160 * 160
# Smaller photos are shown much enlarged, where JPEG's ripples would look like defects.
_LOSSLESS_AREA = 160 * 160
# A difference is marked from this many times the usual one.
_USUAL_DIFFERENCES = 6


@dataclass(frozen=True)
class Card:
    facts: dict[str, Any]  # for the page's script
    photo: str
    heat: str
    similar: Similar | None


@dataclass(frozen=True)
class CardMaker:
    stored: ModelFile | None
    # A run's maps are out of fold. None where the model is to draw them now.
    maps: Mapping[str, DefectMap] | None
    find_similar: Callable[[JudgedPhoto, bytes, Array], Similar | None]
    area: int  # the most pixels of a picture

    def uri(self, pixels: Array) -> str:
        width, height = size_with_area(pixels.shape[1], pixels.shape[0], self.area)
        image = maps.shown(pixels, max(width, height))
        if (pixels[..., 0] == pixels[..., 1]).all() and (pixels[..., 0] == pixels[..., 2]).all():
            image = image.convert("L")
        return data_uri(image, "PNG" if width * height <= _LOSSLESS_AREA else "JPEG")

    def card(self, section: str, photo: JudgedPhoto) -> Card | None:
        """None where the file cannot be read."""
        model = self.stored.model if self.stored else None
        try:
            content = Path(photo.path).read_bytes()
            pixels = as_taken(content, model)
        except (OSError, PhotoError):
            return None
        if model and not photo.label:
            name = photo.name or photo.path
            record = PhotoRecord(name, Path(name).name, "", part=photo.part, view=photo.view)
            record = identified(model, record)
            photo = replace(photo, part=record.part, view=record.view)
        similar = self.find_similar(photo, content, pixels)
        size = pixels.shape[1], pixels.shape[0]
        boxes, drawn, legend, peak = photo.boxes, None, [], None
        if model and (own := self._map(photo, content)):
            drawn, legend = (own, model.decision.threshold), ["map"]
            boxes = own.boxes(model.decision.threshold, size)
        elif similar and similar.is_whole and not boxes:
            drawn, legend = _differences(pixels, similar.pixels), ["differences"]
        if drawn:
            peak = drawn[0].peak(size)
        elif boxes:
            peak = (boxes[0][0] + boxes[0][2]) // 2, (boxes[0][1] + boxes[0][3]) // 2
        heat = data_uri(maps.heat_layer(*drawn, size_with_area(*size, _HEAT_AREA))) if drawn else ""
        facts = {
            "section": section,
            "path": printable(photo.path),
            "name": printable(photo.name or photo.path),
            "sha256": photo.sha256,
            # A run knows its own photos' parts, and may have named them after a file.
            "part": "" if photo.label else printable(photo.part),
            "view": photo.view,
            "label": photo.label,
            "isDefective": photo.is_defective,
            "side": photo.side,
            "verdict": photo.verdict,
            "score": photo.score,
            "limits": photo.limits,
            "reason": photo.reason,
            "time": photo.time,
            "size": size,
            "boxes": boxes,
            "peak": peak,
            "legend": [*legend, "boxes"] if boxes else legend,
        }
        return Card(facts, self.uri(pixels), heat, similar)

    def _map(self, photo: JudgedPhoto, content: bytes) -> DefectMap | None:
        if self.maps is not None:
            return self.maps.get(photo.sha256)
        if self.stored and self.stored.model.has_maps:
            return inspect_photos(self.stored, [content], [photo.view])[0].inspection.map
        return None


def _differences(pixels: Array, good: Array) -> tuple[DefectMap, float]:
    """For a model without maps, with the level to mark. It helps where parts lie alike."""
    size = size_with_area(pixels.shape[1], pixels.shape[0], _HEAT_AREA)
    own, other = (resized(each, size).astype(np.float32) for each in (pixels, good))
    change = own - other * (own.mean() / max(float(other.mean()), 1e-6))
    scores = np.abs(gaussian_filter(change, 1.2, axes=(0, 1))).max(axis=2)
    level = max(_USUAL_DIFFERENCES * float(np.median(scores)), float(np.quantile(scores, 0.98)), 1)
    return DefectMap(scores), level
