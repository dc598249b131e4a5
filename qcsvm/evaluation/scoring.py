"""Putting examples of a data set before a model, as the line would."""

from itertools import groupby

import numpy as np

from qcsvm.core.arrays import Indices, slices
from qcsvm.core.progress import Progress
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.dataset import Dataset
from qcsvm.evaluation.metrics.scored import Scored
from qcsvm.features.pipeline import with_caches
from qcsvm.model.inspector import photos_a_batch, view_for
from qcsvm.model.model import Model
from qcsvm.model.results import Detail

_ROWS_A_BATCH = 10_000


def with_cached_tokens(model: Model) -> Model:
    branches = tuple(
        branch.model_copy(update={"transforms": with_caches(branch.transforms)})
        for branch in model.branches
    )
    return model.model_copy(update={"branches": branches})


def score_examples(model: Model, dataset: Dataset, rows: Indices, jobs: int) -> Scored:
    model, examples = with_cached_tokens(model), dataset.examples

    def judged(batch: Indices) -> list[Detail]:
        if isinstance(examples, Rows):
            return model.judge(examples.take(batch))
        pictures = {row: examples.one(row) for row in batch.tolist()}
        details = []
        for (view, *_), members in groupby(
            pictures, lambda row: (dataset.views[row], pictures[row].shape, pictures[row].dtype)
        ):
            photos = Rows.of_pictures(np.stack([pictures[row] for row in members]))
            details += model.judge(photos, view_for(model, view))
        return details

    step = _ROWS_A_BATCH if isinstance(examples, Rows) else photos_a_batch(model)
    details: list[Detail] = []
    with Progress("Inspecting", len(rows), "example") as progress:
        for some in ordered_map(judged, (rows[part] for part in slices(len(rows), step)), jobs):
            details += some
            progress.advance(len(some))
    return Scored.of(zip(rows.tolist(), details, strict=True))
