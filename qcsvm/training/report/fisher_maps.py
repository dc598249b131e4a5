"""The paper's Figure 4.2: where the classes' pixels differ."""

import numpy as np
from PIL import Image

from qcsvm.core.arrays import Array, fixed_sample
from qcsvm.core.rows import Rows
from qcsvm.data.dataset import PhotoDataset
from qcsvm.features.base import apply_all
from qcsvm.features.fisher import Selection, fisher_scores
from qcsvm.training.report.pictures import Shown, coloured, data_uri
from qcsvm.training.results.run import BranchSearch
from qcsvm.training.search.folds import REFIT

_MOST_FOR_A_MAP = 1000


def fisher_maps(search: BranchSearch, dataset: PhotoDataset) -> list[Shown]:
    """Where the model chose no pixels, the scores of the plain photos."""
    features = search.features
    row = features.rows.take(slice(1))
    transforms = features.column_transforms[REFIT]
    for place, transform in enumerate(transforms):
        before = apply_all(transforms[:place], row)
        if isinstance(transform, Selection) and row.picture and before.width == row.width:
            kept = np.zeros(row.width, bool)
            kept[transform.columns] = True
            mask = Image.fromarray(np.uint8(255) * kept.reshape(row.picture).any(axis=2))
            caption = (
                f"The {len(transform.columns):,} of {row.width:,} pixels that were kept (white)"
            )
            return [
                _score_map(transform.scores.reshape(row.picture)),
                Shown(data_uri(mask), caption),
            ]
    sample = fixed_sample(len(search.rows), _MOST_FOR_A_MAP)
    pictures = dataset.photos.take(search.rows[sample]).overview().pictures()
    scores = fisher_scores(Rows.of_pictures(pictures), features.folds.targets[sample])
    remark = " This model does not choose pixels by it."
    return [_score_map(scores.reshape(pictures.shape[1:]), remark)]


def _score_map(scores: Array, remark: str = "") -> Shown:
    top = float(np.quantile(scores, 0.999)) or 1.0
    image = coloured(scores.max(axis=2) / top)
    image.thumbnail((800, 800))
    return Shown(data_uri(image), f"Fisher score, from 0 (violet) to {top:.2g} (yellow).{remark}")
