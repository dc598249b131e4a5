"""A whole run: from a config to a run folder."""

import hashlib
import json
import time
import timeit
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from qcsvm.audit.copies import Copies, find_copies
from qcsvm.audit.findings import Finding, audit_data, audit_scores
from qcsvm.base.arrays import Indices, slices
from qcsvm.base.files import printable
from qcsvm.base.memory import PROGRAM_BYTES
from qcsvm.base.progress import log
from qcsvm.base.records import fingerprint
from qcsvm.base.threads import ordered_map, thread_pool
from qcsvm.config.config import Config
from qcsvm.data.dataset import Dataset, load_dataset
from qcsvm.data.rows import Rows
from qcsvm.experiment.assembly import assemble, certificate_of, data_facts, guard_for
from qcsvm.experiment.folder import RunFolder
from qcsvm.experiment.partition import Partition, partition_of
from qcsvm.experiment.summary import summary_of, warnings_of
from qcsvm.features.base import apply_all
from qcsvm.metrics.bounds import threshold_for
from qcsvm.metrics.criteria import BALANCED_ERROR, ERROR, SQUARED_ERROR, false_rejects_at
from qcsvm.model.decision import Decision
from qcsvm.model.file import About, model_bytes
from qcsvm.model.model import Model
from qcsvm.report.sheets import grid_csv, scored_csv
from qcsvm.results.run import RunResult, Scored
from qcsvm.search.executors import connect
from qcsvm.search.features import Features, prepare_features
from qcsvm.search.folds import REFIT, Folds
from qcsvm.search.search import Search
from qcsvm.search.selection import Cell, Criterion, choose

_PHOTOS_A_BATCH = 16


def run_experiment(config: Config, out: Path, jobs: int, scheduler: str | None = None) -> RunResult:
    folder = RunFolder(out)
    folder.own_files()
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        # Whether a fit converged is for its certificate to say.
        warnings.filterwarnings("ignore", module="sklearn")
        client = stack.enter_context(connect(scheduler)) if scheduler else None
        run = _Run(config, jobs)
        stack.enter_context(folder.locked())
        search = run.plan()
        with run.timed("search"):
            identity = fingerprint(
                run.dataset.fingerprint, run.partition.training, config.data.flips
            )
            cells = search.run(run.criteria[-1], folder.journal, identity, client)
        with run.timed("refit"):
            result = run.conclude(search, cells)
        folder.write(run.files(result))
    for warning in result.summary["warnings"]:
        log.warning("%s", warning)
    return result


class _Run:
    """Making one reads and splits the data."""

    def __init__(self, config: Config, jobs: int) -> None:
        self._jobs, self._start = jobs, time.perf_counter()
        self._seconds: dict[str, float] = {}
        with self.timed("read"):
            self.dataset = dataset = load_dataset(config.data, jobs, config.memory)
        self.config = config = config.fitted_to(dataset)
        with self.timed("audit"):
            source, copies = config.data, Copies()
            if source.groups_copies:
                copies = find_copies(dataset.rows, dataset.digests, jobs)
            self.findings = audit_data(dataset, source, config.validation.folds, copies)
            pairs = copies.near + copies.warped * source.group_warped_copies
            self.partition: Partition = partition_of(dataset, config.validation, pairs)
        self._separated_copies = self.partition.separated(copies.warped)
        if len(dropped := self.partition.dropped):
            message = (
                f"{len(dropped):,} training examples are copies of ones in data.test, or share "
                "a group with them. They were left out of training."
            )
            self.findings.append(
                Finding("leak", message, [[dataset.names[row]] for row in dropped])
            )
        self.criteria = _criteria(config, dataset)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[stage] = round(time.perf_counter() - start, 3)

    def plan(self) -> Search:
        config, dataset, training = self.config, self.dataset, self.partition.training
        rows = _with_mirrors(dataset.rows.take(training), config.data.flips)
        folds = Folds(
            self.partition.folds,
            dataset.targets.encode([dataset.labels[row] for row in training]),
            copies=len(rows) // len(training),
            preprocess_all=config.validation.preprocessing == "all_data",
        )

        def taken(all_rows: Sequence[Rows]) -> int:
            held = {id(each.values): each.nbytes for each in (dataset.rows, rows, *all_rows)}
            return PROGRAM_BYTES + sum(held.values())

        with self.timed("features"):
            free = config.memory - taken([])
            features, self._left_out = prepare_features(
                config.pipelines(), rows, folds, self._jobs, free
            )
            in_use = taken([each.rows for each in features])
            return Search(features, config.all_learners(), self._jobs, config.memory, in_use)

    def conclude(self, search: Search, cells: list[Cell]) -> RunResult:
        config, dataset, partition = self.config, self.dataset, self.partition
        runner, rule = search.runner, config.decision
        chosen = choose(cells, config.validation.selection == "one_standard_error")
        setting, features = chosen.setting, runner.all_features[chosen.setting.features]
        threshold = 0.0
        if rule.max_escape_rate:
            is_defective = features.folds.targets[:, 0] > 0
            threshold = threshold_for(chosen.outputs[:, 0], is_defective, rule.max_escape_rate)
        decision = Decision(threshold=threshold, review_band=rule.review_band)
        transforms = (*features.photo_transforms, *features.column_transforms[REFIT])
        with thread_pool(min(self._jobs, 2)) as pool:
            refit = pool.submit(runner.refit, setting.features, setting.learner)
            guard = pool.submit(
                guard_for, dataset, partition.training, partition.groups, transforms, 1
            )
            fit = refit.result()
            parts = transforms, fit, guard.result(), decision, rule.review_unlike
        model = assemble(dataset, partition.training, *parts)
        verdicts = decision.verdicts(dataset.targets, chosen.outputs)
        result = RunResult(
            config_text=config.as_yaml(),
            dataset=dataset,
            features=features,
            criteria=self.criteria,
            cells=cells,
            chosen=chosen,
            feature_seconds=[self._seconds_an_example(each) for each in runner.all_features],
            model=model,
            out_of_fold=Scored(partition.training, chosen.outputs, verdicts),
            holdout=self._scored(model, partition.holdout) if len(partition.holdout) else None,
            findings=[
                *self.findings,
                *audit_scores(dataset, partition.training, chosen.outputs, threshold),
            ],
            summary={},
        )
        summary = summary_of(result, config) | {
            "certificate": certificate_of(setting.learner, fit),
            "data": data_facts(dataset, config.data.path, partition.training),
        }
        summary["fits"]["from_journal"] = search.reused
        result = replace(result, summary=summary)
        is_short = any(allowance.capacity for allowance in runner.allowances)
        summary["warnings"] = [
            *self._left_out,
            *warnings_of(result, config, is_short, self._separated_copies),
        ]
        return result

    def _scored(self, model: Model, rows: Indices) -> Scored:
        step = _PHOTOS_A_BATCH if self.dataset.rows.picture else 10_000
        batches = (self.dataset.rows.take(rows[part]) for part in slices(len(rows), step))
        outputs, verdicts = [], []
        for judgement in ordered_map(model.judge, batches, self._jobs):
            outputs.append(judgement.outputs)
            verdicts += judgement.verdicts
        return Scored(rows, np.concatenate(outputs), verdicts)

    def _seconds_an_example(self, features: Features) -> float:
        transforms = (*features.photo_transforms, *features.column_transforms[REFIT])
        example = self.dataset.rows.take(self.partition.training[:1])
        return min(timeit.repeat(lambda: apply_all(transforms, example), repeat=2, number=1))

    def files(self, result: RunResult) -> dict[str, bytes]:
        from qcsvm.report.page import report_page

        summary = result.summary
        about = About(
            setting=summary["chosen"],
            data=summary["data"],
            certificate=summary["certificate"],
            cross_validation=summary["cross_validation"],
            holdout=summary["holdout"],
        )
        files = {
            "config.yaml": printable(result.config_text).encode(),
            "grid.csv": grid_csv(result),
            "predictions.csv": scored_csv(result, result.out_of_fold),
            "model.qcsvm": model_bytes(result.model, about),
        }
        if result.holdout:
            files["holdout.csv"] = scored_csv(result, result.holdout)
        summary["model_sha256"] = hashlib.sha256(files["model.qcsvm"]).hexdigest()
        summary["timings"] = self._seconds | {
            "total": round(time.perf_counter() - self._start, 3),
            "one_example": result.seconds(result.chosen),
        }
        files["report.html"] = printable(report_page(result)).encode()
        files["summary.json"] = _json_bytes(summary)
        return files


def _json_bytes(value: Any) -> bytes:
    return f"{json.dumps(value, indent=2)}\n".encode()


def _criteria(config: Config, dataset: Dataset) -> list[Criterion]:
    if not dataset.targets.classes:
        return [SQUARED_ERROR]
    criteria = [ERROR] + [BALANCED_ERROR] * (config.validation.metric == "balanced_error")
    rate = config.decision.max_escape_rate
    return [*criteria, false_rejects_at(rate)] if rate else criteria


def _with_mirrors(rows: Rows, flips: Sequence[str]) -> Rows:
    """The photos, and then a set of them for each way of combining the flips."""
    if not flips:
        return rows
    steps = [(1, -1) if flip in flips else (1,) for flip in ("vertical", "horizontal")]
    pictures = rows.pictures()
    mirrored = [pictures[:, ::down, ::across] for down, across in product(*steps)]
    return Rows.of_pictures(np.concatenate(mirrored))
