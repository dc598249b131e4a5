"""The rule over a model's branches, from their out-of-fold scores: one scale, one decision."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from qcsvm.core.arrays import Indices, Mask, Vector, slices
from qcsvm.core.progress import log
from qcsvm.core.threads import ordered_map
from qcsvm.core.verdicts import Verdict
from qcsvm.data.catalogue import Naming
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.parts import Grouping
from qcsvm.experiment.config.config import Config
from qcsvm.experiment.splits.branches import BranchPlan
from qcsvm.experiment.training.assembly import model_of
from qcsvm.experiment.training.branch import TrainedBranch
from qcsvm.experiment.training.planting import planted_defects
from qcsvm.model.branch import Branch
from qcsvm.model.decision import Decision
from qcsvm.model.inspection import Detail
from qcsvm.model.model import Model
from qcsvm.results.assessment import Assessment, shots_of
from qcsvm.results.audit.findings import Finding, distrust_of
from qcsvm.results.audit.run_checks import audit_scores, search_warnings, suspect_findings
from qcsvm.results.defect_trials import PlantedDefect, passing_defects_warning
from qcsvm.results.limits import DecisionRule, ExpectedRates, fit_decision
from qcsvm.results.probability import fit_sigmoid
from qcsvm.results.readiness import readiness_of
from qcsvm.results.run import FittedDecision, Partition, RunResult
from qcsvm.results.scores import Scored, score_examples
from qcsvm.results.shots import PartScores

_ROWS_A_TASK, _GRIDS_A_TASK = 256, 4
_PARTS_FOR_A_PROBABILITY = 5
_BELOW_ONE_DEVIATION = 0.8413  # of a normal distribution


def on_one_scale(trained: Sequence[TrainedBranch]) -> list[Branch]:
    """Several branches in robust deviations of their good photos, so that none drowns another.

    The deviation is that of the upper side, where the limits lie.
    """
    if len(trained) == 1:
        return [trained[0].branch]
    branches = []
    for each in trained:
        good = each.search.chosen.outputs[each.search.folds.targets < 0]
        median, high = np.quantile(good, [0.5, _BELOW_ONE_DEVIATION])
        scale = {"centre": float(median), "spread": float(high - median) or 1}
        branches.append(each.branch.model_copy(update=scale))
    return branches


def out_of_fold(model: Model, trained: Sequence[TrainedBranch], dataset: Dataset) -> Scored:
    """The verdicts that the line would give, from fits and guards that never saw the example."""
    details: list[tuple[int, Detail]] = []
    for view in dataset.view_names:
        own = _of_view(model, trained, view)
        results, objections = zip(*(each.out_of_fold(branch) for branch, each in own), strict=True)
        rows = own[0][1].search.rows.tolist()
        details += zip(rows, model.combine(view, results, objections), strict=True)
    return Scored.of(details)


def _as_trained(
    model: Model, trained: Sequence[TrainedBranch], dataset: Dataset, rows: Indices, jobs: int
) -> Scored:
    """The model's own verdicts on some of its training rows. No photo is read again for them."""

    def judged(view: str, places: Indices) -> list[tuple[int, Detail]]:
        own = _of_view(model, trained, view)
        results, objections = zip(*(each.as_trained(x, places) for x, each in own), strict=True)
        own_rows = own[0][1].search.rows[places].tolist()
        return list(zip(own_rows, model.combine(view, results, objections), strict=True))

    details: list[tuple[int, Detail]] = []
    step = _GRIDS_A_TASK if model.has_maps else _ROWS_A_TASK
    for view in dataset.view_names:
        places = np.flatnonzero(np.isin(_of_view(model, trained, view)[0][1].search.rows, rows))
        batches = [places[part] for part in slices(len(places), step)]
        details += chain(*ordered_map(partial(judged, view), batches, jobs))
    return Scored.of(details)


def _of_view(
    model: Model, trained: Sequence[TrainedBranch], view: str
) -> list[tuple[Branch, TrainedBranch]]:
    return [pair for pair in zip(model.branches, trained, strict=True) if pair[0].view == view]


def with_decision(
    model: Model,
    trained: Sequence[TrainedBranch],
    dataset: Dataset,
    grouping: Grouping,
    rule: DecisionRule,
    jobs: int,
) -> FittedDecision:
    if model.targets.task != "inspection":
        decision = Decision().with_band(rule.review_band)
        return FittedDecision(model.model_copy(update={"decision": decision}))
    folded = out_of_fold(model, trained, dataset)
    shots = shots_of(model.views, dataset, grouping, folded.rows)
    is_defective = dataset.classes[folded.rows] == 1
    known = folded.rows[shots.of_defective_parts(is_defective)]
    final = _as_trained(model, trained, dataset, known, jobs)
    own = _trained_scores(folded, final)
    objections = _objections(folded) if model.is_guarded else None
    parts = PartScores.of(shots, folded.scores, is_defective, objections, own)
    decision = fit_decision(parts, rule)
    model = model.model_copy(update={"decision": decision})
    has_target = rule.max_false_reject_rate or rule.max_escape_rate
    return FittedDecision(
        model,
        ExpectedRates.of(parts, decision) if has_target else None,
        dict(zip(final.rows.tolist(), _verdicts(model, final), strict=True)),
        own,
        folded.rows[shots.escaping(decision.passes(own), is_defective)].tolist(),
    )


def _verdicts(model: Model, scored: Scored) -> Iterator[str]:
    """Of results that were had before the model had its limits."""
    by_score = model.decision.verdicts(model.targets, scored.outputs) if scored.details else []
    for detail, (verdict, _) in zip(scored.details, by_score, strict=True):
        yield Verdict.REVIEW if detail.objection.reason(verdict == Verdict.GOOD) else verdict


def _trained_scores(folded: Scored, final: Scored) -> Vector:
    """For each training example, its score in `final`; NaN for none, or if the guard stops it."""
    found = {
        row: detail.inspection.score
        for row, detail in zip(final.rows.tolist(), final.details, strict=True)
        if not detail.objection.if_passing
    }
    return np.array([found.get(row) for row in folded.rows.tolist()], float)


def _objections(scored: Scored) -> tuple[Mask, Mask]:
    each = [detail.objection for detail in scored.details]
    return np.array([bool(x.if_passing) for x in each]), np.array(
        [bool(x.if_failing) for x in each]
    )


def with_probability(
    model: Model, scored: Scored, dataset: Dataset, grouping: Grouping, line_share: float
) -> Model:
    """From out-of-fold scores, where each class has parts enough."""
    rows, scores = scored.rows[~scored.is_unusable], scored.scores[~scored.is_unusable]
    is_defective, parts = dataset.classes[rows] == 1, grouping.parts[rows]
    fewest = min(len(np.unique(parts[members])) for members in (is_defective, ~is_defective))
    sigmoid = fit_sigmoid(scores, is_defective) if fewest >= _PARTS_FOR_A_PROBABILITY else None
    if sigmoid is None:
        log.warning(
            "decision.defect_share has no effect: a probability takes %s good and %s "
            "defective parts to train on, and scores that tell them apart.",
            *[_PARTS_FOR_A_PROBABILITY] * 2,
        )
        return model
    sigmoid = sigmoid.model_copy(update={"line_share": line_share})
    return model.model_copy(update={"probability": sigmoid})


@dataclass(frozen=True)
class RunPlan:
    """The data, read, audited and split."""

    config: Config
    dataset: Dataset
    partition: Partition
    branches: list[BranchPlan]
    findings: list[Finding]


def conclude(plan: RunPlan, trained: Sequence[TrainedBranch], jobs: int) -> RunResult:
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
    return RunResult(
        config.without_folders().as_yaml(),
        config.data.path,
        dataset,
        partition,
        searches,
        model,
        *outcome,
    )
