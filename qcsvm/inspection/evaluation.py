"""A saved model's figures on labelled data."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from qcsvm.base.errors import ConfigError, QcsvmError, listed
from qcsvm.base.files import read_text
from qcsvm.base.progress import Progress, log
from qcsvm.data.dataset import list_photos, require_labels
from qcsvm.data.labels import (
    Targets,
    distinct,
    label_key,
    one_spelling,
    require_good,
    warn_of_near_misses,
)
from qcsvm.data.tables import Columns, plain_label, read_table
from qcsvm.inspection.batch import judge_table, with_notes_logged
from qcsvm.inspection.inspector import Detail, inspect_stream
from qcsvm.metrics.figures import Figures, figures_of
from qcsvm.metrics.wording import bound, percent
from qcsvm.model.file import ModelFile


def evaluate(
    stored: ModelFile, data: Path, good: tuple[str, ...], include: str | None, jobs: int
) -> Figures:
    model = stored.model
    targets = model.targets
    if good and targets.task != "inspection":
        raise ConfigError(f"--good is for inspection, but the model's task is {targets.task}.")
    if isinstance(model.reader, Columns):
        if not data.is_file():
            raise ConfigError(f"The model was trained on a table, but {data} is not a file.")
        table = read_table(data, read_text(data), model.reader)
        require_labels(data, table)
        labels, results = table.labels, list(judge_table(stored, data, table))
        good = tuple(map(plain_label, good))
    else:
        entries = list_photos(data, good or targets.good, include, needs_good=False)
        if isinstance(entries, str):
            raise ConfigError(f"The model was trained on photos, but {data} is a table.")
        labels = [entry.label for entry in entries]
        _check_labels(stored, labels, good)
        stream = inspect_stream(stored, (entry.path for entry in entries), jobs, digests=True)
        with Progress("Inspecting", len(entries), "photo") as progress:
            results = [
                (path, replace(detail, likeness=None))
                for path, detail in progress.over(with_notes_logged(stream, set()))
            ]
    if isinstance(model.reader, Columns):
        _check_labels(stored, labels, good)
    targets = targets.model_copy(update={"good": good or targets.good})
    return _figures(stored, targets, one_spelling(labels), results)


def _check_labels(stored: ModelFile, labels: list[str], good: tuple[str, ...]) -> None:
    """Master parts may all be defective; but `OK` for `good` must not make them so."""
    targets, keys = stored.model.targets, set(map(label_key, labels))
    require_good(good, labels)
    warn_of_near_misses(good or targets.good, labels)
    if good or targets.task != "inspection" or keys & set(map(label_key, targets.good)):
        return
    known = {*map(label_key, stored.about.data.get("training_labels", ())), *targets.classes}
    if not keys <= known:
        raise ConfigError(
            f"No label is one that the model knows as good ({listed(targets.good)}), and some are "
            f"new to it. The labels found are: {listed(distinct(labels), 30)}.\nName the good "
            "ones with --good; if all parts are defective, label them `defective`."
        )


def _figures(
    stored: ModelFile, targets: Targets, labels: list[str], results: list[tuple[str, Detail]]
) -> Figures:
    unreadable = [f"{path}: {x.inspection.reason}" for path, x in results if x.outputs is None]
    judged = [
        (label, x) for label, (_, x) in zip(labels, results, strict=True) if x.outputs is not None
    ]
    if not judged:
        raise QcsvmError("Nothing could be read:\n  " + "\n  ".join(unreadable[:20]))
    trained_on = set(stored.model.training_digests.tolist())
    seen = [path for path, detail in results if detail.digest in trained_on]
    if seen:
        log.warning(
            "%s of the %s photos are training photos (%s), so these figures are too good.",
            *(f"{len(seen):,}", f"{len(results):,}", listed(seen, 3)),
        )
    figures = figures_of(
        targets,
        [label for label, _ in judged],
        np.array([detail.outputs for _, detail in judged]),
        [detail.inspection.verdict for _, detail in judged],
        stored.model.decision.threshold,
    )
    return figures | {"training_photos": len(seen), "unreadable": unreadable}


def broken_limits(figures: Figures, limits: dict[str, float], on_bound: bool) -> list[str]:
    """`limits` are by kind of miss: `escape`, `false_reject` or `review`."""
    broken = []
    for miss, limit in limits.items():
        words = f"{miss.replace('_', ' ')} rate"
        spelt: Callable[[float], str] = percent
        if miss == "review":
            rate = figures["reviews"] / figures["count"]
        elif (rate := figures[f"{miss}_rate"]) is not None and on_bound:
            rate, words, spelt = figures[f"{miss}_rate_upper"], f"{words}'s bound", bound
        if rate is None:
            broken.append(f"The data has no parts by which to check the {words}.")
        elif rate > limit:
            broken.append(f"The {words} is {spelt(rate)}, above the limit of {percent(limit)}.")
    return broken
