"""Putting examples of a data set before a model, as the line would."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from qcsvm.core.arrays import Indices, slices
from qcsvm.core.progress import Progress
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.dataset import Dataset
from qcsvm.evaluation.metrics.scored import Scored
from qcsvm.features.patch_cache import with_patch_cache
from qcsvm.model.inspector import photos_a_batch, view_for
from qcsvm.model.model import Judgement, Model

_ROWS_A_BATCH = 10_000


def with_cached_tokens(model: Model) -> Model:
    branches = tuple(
        branch.model_copy(update={"transforms": with_patch_cache(branch.transforms)})
        for branch in model.branches
    )
    return model.model_copy(update={"branches": branches})


def score_examples(model: Model, dataset: Dataset, rows: Indices, jobs: int) -> Scored:
    model, examples = with_cached_tokens(model), dataset.examples

    def judged(batch: Indices) -> list[tuple[Indices, Judgement]]:
        if isinstance(examples, Rows):
            return [(batch, model.judge(examples.take(batch)))]
        pictures = {row: examples.one(row) for row in batch.tolist()}
        pieces = []
        for (view, *_), members in groupby(
            pictures, lambda row: (dataset.views[row], pictures[row].shape, pictures[row].dtype)
        ):
            own = list(members)
            photos = Rows.of_pictures(np.stack([pictures[row] for row in own]))
            judgement = model.judge(photos, view_for(model, view))
            pieces.append((np.array(own), replace(judgement, guard_results=())))
        return pieces

    step = _ROWS_A_BATCH if isinstance(examples, Rows) else photos_a_batch(model)
    pieces: list[tuple[Indices, Judgement]] = []
    with Progress("Inspecting", len(rows), "example") as progress:
        for some in ordered_map(judged, (rows[part] for part in slices(len(rows), step)), jobs):
            pieces += some
            progress.advance(sum(len(own) for own, _ in some))
    return Scored.of(pieces)
