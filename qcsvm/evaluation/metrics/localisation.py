"""How well defect maps agree with masks."""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, fixed_sample
from qcsvm.data.dataset import PhotoDataset
from qcsvm.evaluation.metrics.figures import roc_auc
from qcsvm.evaluation.metrics.scored import Scored

# As a share of the photo's width.
NEAR = 0.03
_PIXELS_SAMPLED = 4_000_000


@dataclass(frozen=True)
class Localisation:
    masked_photos: int  # defective, with a mask that marks something
    peak_on_defect: int
    peak_near_defect: int
    pixel_auc: float | None  # over those photos and the good ones


def localisation_of(dataset: PhotoDataset, scored: Scored) -> Localisation | None:
    records, sizes = dataset.catalogue.photos, dataset.photos.sizes
    mapped = [(row, x) for row, x in zip(scored.rows.tolist(), scored.maps, strict=True) if x]
    if not any(records[row].mask and dataset.classes[row] for row, _ in mapped):
        return None
    distances: list[float] = []
    scores: list[Array] = []
    marks: list[Array] = []
    picks: dict[int, Array] = {}
    for row, defect_map in mapped:
        width, height = size = sizes[row]
        if width * height not in picks:
            picks[width * height] = fixed_sample(width * height, _PIXELS_SAMPLED // len(mapped))
        picked = picks[width * height]
        marked = np.zeros(len(picked), bool)
        if dataset.classes[row]:
            mask = dataset.photos.mask(row)
            if mask is None or not mask.any():
                continue
            (x, y), (down, across) = defect_map.peak(size), np.nonzero(mask)
            distances.append(np.hypot(across - x, down - y).min() / width)
            marked = mask.ravel()[picked]
        marks.append(marked)
        scores.append(defect_map.over_photo(size).ravel()[picked])
    if not distances:
        return None
    return Localisation(
        len(distances),
        int((np.array(distances) == 0).sum()),
        int((np.array(distances) <= NEAR).sum()),
        roc_auc(np.concatenate(scores), np.concatenate(marks)),
    )
