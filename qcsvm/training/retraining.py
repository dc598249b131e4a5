"""What a run takes from an earlier one: its locators, its folds, and its verdicts on defects."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import printable, write_atomically
from qcsvm.core.progress import log
from qcsvm.core.verdicts import Verdict
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.evaluation.scoring import with_cached_tokens
from qcsvm.features.locate.locator import Locator
from qcsvm.model.file import read_model
from qcsvm.model.inspector import inspect_stream
from qcsvm.training.config.config import Config
from qcsvm.training.folder import RunFolder
from qcsvm.training.results.known_defects import ChangedVerdict, Retraining
from qcsvm.training.results.partition import Partition
from qcsvm.training.results.run import RunResult
from qcsvm.training.splitting.kept_folds import FoldRecord, may_keep_folds, with_earlier_folds

# For a defect, the later the better.
_VERDICTS = Verdict.GOOD, Verdict.REVIEW, Verdict.DEFECTIVE


def _earlier_run(folder: Path, data: Path) -> Path | None:
    """The run in this folder, or else the newest one beside it; either on the same data."""
    beside: list[Path] = []
    with suppress(OSError):
        summaries = folder.resolve().parent.glob("*/summary.json")
        beside = sorted(summaries, key=lambda path: -path.stat().st_mtime)
    for path in (folder / "summary.json", *beside):
        with suppress(OSError, ValueError, KeyError, TypeError):
            facts = json.loads(path.read_bytes())["data"]
            if (facts["path"], facts["task"]) == (printable(str(data)), "inspection"):
                return path.parent
    return None


def earlier_locators(config: Config, folder: Path) -> dict[str, Locator]:
    """By view. A model that cannot be read has none."""
    is_located = config.locate or any(view.locate for view in config.views.values())
    with suppress(QcsvmError):
        if is_located and (run := _earlier_run(folder, config.data.path)):
            branches = read_model(run / "model.qcsvm", to_predict=False).model.branches
            return {branch.view: branch.locator for branch in branches if branch.locator}
    return {}


def with_kept_folds(
    partition: Partition, dataset: Dataset, config: Config, folder: Path
) -> Partition:
    if may_keep_folds(config) and (run := _earlier_run(folder, config.data.path)):
        return with_earlier_folds(partition, dataset, config, RunFolder(run).folds)
    return partition


def record_folds(result: RunResult, folder: RunFolder) -> None:
    if may_keep_folds(result.config):
        newer = np.concatenate([search.newer_rows for search in result.searches])
        partition = replace(result.partition, newer=newer)
        record = FoldRecord.of(result.config, result.dataset, partition)
        write_atomically(folder.folds, record.model_dump_json().encode())


def since_earlier_run(
    result: RunResult, folder: Path, model_sha256: str, jobs: int
) -> Retraining | None:
    """None where there is no other model to compare with, or no photo of a defect."""
    dataset, final = result.dataset, dict(result.decision.final_verdicts)
    run = _earlier_run(folder, result.config.data.path)
    if not (run and isinstance(dataset, PhotoDataset) and dataset.targets.task == "inspection"):
        return None
    if held := result.holdout:
        final |= zip(held.scored.rows.tolist(), held.scored.verdicts.tolist(), strict=True)
    now = {row: str(final[row]) for row in sorted(final) if dataset.classes[row] == 1}
    try:
        if not now or read_model(run / "model.qcsvm", to_predict=False).sha256 == model_sha256:
            return None
        stored = read_model(run / "model.qcsvm")
        stored = replace(stored, model=with_cached_tokens(stored.model))
        results = inspect_stream(stored, [dataset.catalogue.photos[row] for row in now], jobs)
        changes = [
            ChangedVerdict(printable(record.name), str(detail.inspection.verdict), verdict)
            for (record, detail), verdict in zip(results, now.values(), strict=True)
            if detail.inspection.verdict in _VERDICTS and verdict in _VERDICTS
        ]
    except QcsvmError as error:
        log.warning("The new model was not compared with that of %s. %s", run, error)
        return None
    better = [x for x in changes if _VERDICTS.index(x.now) > _VERDICTS.index(x.before)]
    worse = [x for x in changes if _VERDICTS.index(x.now) < _VERDICTS.index(x.before)]
    return Retraining(printable(run.resolve().name), stored.sha256, len(changes), better, worse)
