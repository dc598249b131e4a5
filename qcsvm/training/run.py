"""A whole run: from a config to a run folder."""

import hashlib
import json
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from qcsvm.core.budget import Budget
from qcsvm.core.errors import ConfigError
from qcsvm.core.files import printable
from qcsvm.core.progress import log
from qcsvm.core.stopwatch import Stopwatch
from qcsvm.core.threads import one_blas_thread
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.naming import Naming
from qcsvm.evaluation.audit.findings import Finding, distrust_of
from qcsvm.evaluation.audit.score_checks import audit_scores
from qcsvm.evaluation.metrics.assessment import Assessment
from qcsvm.evaluation.metrics.readiness import readiness_of
from qcsvm.evaluation.scoring import score_examples
from qcsvm.model.decision import Decision
from qcsvm.model.file import model_bytes
from qcsvm.training.auditing import OF_THE_SPLIT, audited
from qcsvm.training.cautions import search_warnings, suspect_findings
from qcsvm.training.config.config import Config
from qcsvm.training.fitting.assembly import model_of
from qcsvm.training.fitting.branch import TrainedBranch, Trainer
from qcsvm.training.fitting.decision import (
    on_one_scale,
    out_of_fold,
    with_decision,
    with_probability,
)
from qcsvm.training.folder import RunFolder
from qcsvm.training.planting.trial import planted_defects
from qcsvm.training.report.map_file import maps_npz
from qcsvm.training.report.sheets import grid_csv, scored_csv
from qcsvm.training.results.known_defects import passing_defects_warning
from qcsvm.training.results.partition import Partition
from qcsvm.training.results.planted_defects import PlantedDefect
from qcsvm.training.results.run import RunResult
from qcsvm.training.results.summary import Summary, about_model
from qcsvm.training.retraining import (
    earlier_locators,
    record_folds,
    since_earlier_run,
    with_kept_folds,
)
from qcsvm.training.search.executors import connect
from qcsvm.training.splitting.branches import BranchPlan, plan_branches
from qcsvm.training.splitting.holdout_uses import HoldoutUses
from qcsvm.training.splitting.partition import with_folds


@dataclass(frozen=True)
class RunPlan:
    """The data, read, audited and split."""

    config: Config
    dataset: Dataset
    partition: Partition
    branches: list[BranchPlan]
    findings: list[Finding]


@dataclass(frozen=True)
class FinishedRun:
    result: RunResult
    summary: Summary


def run_experiment(
    config: Config, out: Path, jobs: int, scheduler: str | None = None
) -> FinishedRun:
    folder, stopwatch = RunFolder(out), Stopwatch()
    folder.own_files()
    if scheduler and (local := [x.name for x in config.all_learners() if x.takes_tokens]):
        raise ConfigError(
            f"{local[0]} cannot run on a Dask cluster, because it reads its tokens from this "
            "machine's disk. Leave out --scheduler, and give --jobs instead."
        )
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        # Whether a fit converged is for its certificate to say.
        warnings.filterwarnings("ignore", module="sklearn")
        client = stack.enter_context(connect(scheduler)) if scheduler else None
        plan = plan_run(config, out, jobs, stopwatch)
        stack.enter_context(folder.locked())
        trainer = Trainer(plan.config, plan.dataset, jobs, folder.journal, client, stopwatch)
        budget, trained = Budget(config.memory).less(plan.dataset.held_bytes), []
        for branch in plan.branches:
            trained.append(trainer.train(branch, budget))
            budget = budget.less(trained[-1].search.features.rows.nbytes)
        with stopwatch.stage("refit"):
            result = _conclude(plan, trained, jobs)
        # Idle threads of BLAS would keep the other cores busy.
        with one_blas_thread:
            summary = _write(result, folder, stopwatch, jobs)
    for warning in result.further_warnings:
        log.warning("%s", warning)
    return FinishedRun(result, summary)


def plan_run(config: Config, out: Path, jobs: int, stopwatch: Stopwatch) -> RunPlan:
    with stopwatch.stage("read"):
        dataset = config.load_dataset(jobs)
    config = config.fitted_to(dataset)
    with stopwatch.stage("audit"):
        partition, findings = audited(config, dataset, jobs)
        partition = with_folds(dataset, partition, config.validation, config.needs.defects)
        partition = with_kept_folds(partition, dataset, config, out)
    for finding in findings:
        if finding.check in OF_THE_SPLIT:
            log.warning("%s", finding.message)
    with stopwatch.stage("features"):
        earlier = earlier_locators(config, out)
        branches = list(plan_branches(config, dataset, partition, jobs, earlier))
    if dataset.targets.task == "inspection":
        config = config.with_targets(len(branches), any(x.defective_parts for x in branches))
    return RunPlan(config, dataset, partition, branches, findings)


def _conclude(plan: RunPlan, trained: Sequence[TrainedBranch], jobs: int) -> RunResult:
    config, dataset, partition = plan.config, plan.dataset, plan.partition
    rule, grouping, naming = config.decision, partition.grouping, Naming.of(config.data)
    branches = on_one_scale(trained)
    model = model_of(dataset, partition.training, branches, naming, Decision(), rule.review_unlike)
    model = model.model_copy(
        update={"name": config.name, "pixels_per_mm": config.data.pixels_per_mm}
    )
    fitted = with_decision(model, trained, dataset, grouping, rule, jobs)
    model = fitted.model
    if rule.defect_share:
        scored = out_of_fold(model, trained, dataset)
        model = with_probability(model, scored, dataset, grouping, rule.defect_share)
    folded = Assessment.of(model, dataset, grouping, out_of_fold(model, trained, dataset))
    held = None
    if len(partition.holdout):
        scored = score_examples(model, dataset, partition.holdout, jobs)
        held = Assessment.of(model, dataset, grouping, scored)
    suspects = [x for each in trained for x in suspect_findings(dataset, each.search)]
    findings = [*plan.findings, *suspects]
    findings += audit_scores(dataset, folded.scored, model.decision)
    rates, distrust = (rule.max_escape_rate, rule.max_false_reject_rate), distrust_of(findings)
    readiness = readiness_of((held or folded).figures, held is not None, *rates, distrust)
    searches = [each.search for each in trained]
    cautions = [warning for search in searches for warning in search_warnings(search)] + distrust
    cautions += [finding.message for finding in suspects]
    if readiness and readiness.status == "not_shown_yet" and any(rates):
        cautions.append(readiness.statement)
    if fitted.passing_defects:
        cautions.append(passing_defects_warning([dataset.names[x] for x in fitted.passing_defects]))
    planted: list[PlantedDefect] = []
    if config.validation.planted_defects and isinstance(dataset, PhotoDataset):
        for branch, each in zip(model.branches, trained, strict=True):
            if each.search.has_one_class and branch.predictor.has_maps:
                planted += planted_defects(model, branch, each, dataset, jobs)
    outcome = folded, held, findings, readiness, cautions, fitted, planted
    return RunResult(config, dataset, partition, searches, model, *outcome)


def _write(result: RunResult, folder: RunFolder, stopwatch: Stopwatch, jobs: int) -> Summary:
    from qcsvm.training.report.page import report_page

    model = model_bytes(result.model, about_model(result))
    sha256 = hashlib.sha256(model).hexdigest()
    retraining = since_earlier_run(result, folder.path, sha256, jobs)
    summary = Summary.of(result, sha256, retraining, stopwatch.seconds())
    uses = _holdout_uses(result, folder.path, sha256) if result.holdout else None
    so_far = uses.count() if uses else None
    files = {
        "config.yaml": printable(result.config.as_yaml()).encode(),
        "grid.csv": grid_csv(result.searches),
        "predictions.csv": scored_csv(result, result.out_of_fold),
        "model.qcsvm": model,
        "report.html": printable(report_page(result, summary, so_far)).encode(),
        "summary.json": f"{json.dumps(summary.as_json(), indent=2)}\n".encode(),
    }
    if result.holdout:
        files["holdout.csv"] = scored_csv(result, result.holdout)
    if result.model.has_maps:
        files["maps.npz"] = maps_npz(result)
    folder.write(files)
    record_folds(result, folder)
    if uses and (looks := uses.record_run()).count > 1:
        log.info("%s", looks.words)
    return summary


def _holdout_uses(result: RunResult, folder: Path, model_sha256: str) -> HoldoutUses:
    dataset, split_file = result.dataset, result.config.validation.split_file
    keys = dataset.hashes if isinstance(dataset, PhotoDataset) else dataset.names
    held = [keys[row] for row in result.partition.holdout]
    return HoldoutUses(folder, model_sha256, split_file, held)
