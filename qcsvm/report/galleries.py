"""The photos that a report shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
from PIL import Image

from qcsvm.base.arrays import Array
from qcsvm.data.labels import DEFECTIVE, GOOD, distinct, predicted_classes
from qcsvm.features.base import apply_all
from qcsvm.features.fisher import Selection, fisher_scores
from qcsvm.model.decision import scores_of
from qcsvm.report.pictures import coloured, data_uri, thumbnail_uri
from qcsvm.results.run import RunResult
from qcsvm.search.folds import REFIT

_MOST_SHOWN = 12
_MOST_FOR_A_MAP = 1000


@dataclass(frozen=True)
class Shown:
    uri: str
    caption: str
    name: str = ""


def _shown(result: RunResult, row: int, caption: str) -> Shown:
    picture = result.dataset.rows.take(slice(row, row + 1)).pictures()[0]
    name = "/".join(PurePath(result.dataset.names[row]).parts[-2:])
    return Shown(thumbnail_uri(picture), caption, name)


def examples(result: RunResult) -> list[Shown]:
    """The photos of the most ordinary score for each label."""
    scored, scores = result.out_of_fold, scores_of(result.out_of_fold.outputs)
    labels = np.array(result.dataset.labels)[scored.rows]
    kinds = distinct(labels.tolist())[:_MOST_SHOWN]
    shown = []
    for kind in kinds:
        members = np.flatnonzero(labels == kind)
        order = np.argsort(np.abs(scores[members] - np.median(scores[members])))
        for place in members[order[: max(1, 6 // len(kinds))]]:
            shown.append(_shown(result, scored.rows[place], f"{kind}, score {scores[place]:.2f}"))
    return shown


def mistakes(result: RunResult) -> Iterator[tuple[str, int, list[Shown]]]:
    """For each kind of mistake: its name, its count, and the worst ones."""
    targets, parts = result.dataset.targets, [result.out_of_fold]
    parts += [result.holdout] if result.holdout else []
    rows, outputs = np.concatenate([p.rows for p in parts]), np.vstack([p.outputs for p in parts])
    verdicts = np.array([verdict for part in parts for verdict, _ in part.verdicts])
    truth = targets.class_numbers([result.dataset.labels[row] for row in rows])
    scores, is_held = scores_of(outputs), np.arange(len(rows)) >= len(result.out_of_fold.rows)
    kinds = {"Mistakes": (predicted_classes(outputs) != truth, -np.abs(scores))}
    if targets.task == "inspection":
        kinds = {
            "Escapes": ((truth == 1) & (verdicts == GOOD), scores),
            "False rejects": ((truth == 0) & (verdicts == DEFECTIVE), -scores),
        }
    for name, (is_wrong, rank) in kinds.items():
        shown = []
        for place in sorted(np.flatnonzero(is_wrong), key=lambda place: rank[place])[:_MOST_SHOWN]:
            label = result.dataset.labels[rows[place]]
            taken = "" if targets.task == "inspection" else f" taken for {verdicts[place]}"
            caption = (
                f"{label}{taken}, score {scores[place]:.2f}{', holdout' * bool(is_held[place])}"
            )
            shown.append(_shown(result, rows[place], caption))
        yield name, int(is_wrong.sum()), shown


def fisher_maps(result: RunResult) -> list[Shown]:
    """The paper's Figure 4.2. Where the model chose no pixels, the scores of the plain photos."""
    features, dataset = result.features, result.dataset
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
    training = result.out_of_fold.rows
    sample = np.sort(np.random.default_rng(0).permutation(len(training))[:_MOST_FOR_A_MAP])
    scores = fisher_scores(dataset.rows.take(training[sample]), features.folds.targets[sample])
    assert dataset.rows.picture is not None
    return [
        _score_map(
            scores.reshape(dataset.rows.picture), " This model does not choose pixels by it."
        )
    ]


def _score_map(scores: Array, remark: str = "") -> Shown:
    top = float(np.quantile(scores, 0.999)) or 1.0
    image = coloured(scores.max(axis=2) / top, "viridis")
    image.thumbnail((800, 800))
    return Shown(data_uri(image), f"Fisher score, from 0 (violet) to {top:.2g} (yellow).{remark}")
