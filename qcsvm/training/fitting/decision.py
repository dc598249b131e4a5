"""The rule over a model's branches, from their out-of-fold scores: one scale, one threshold."""

from collections.abc import Sequence

import numpy as np

from qcsvm.core.progress import log
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.parts import Grouping
from qcsvm.evaluation.metrics.assessment import shots_of
from qcsvm.evaluation.metrics.probability import fit_sigmoid
from qcsvm.evaluation.metrics.scored import Scored
from qcsvm.evaluation.metrics.thresholds import threshold_of_shots
from qcsvm.model.branch import Branch, BranchResult
from qcsvm.model.decision import Decision
from qcsvm.model.model import Model
from qcsvm.model.results import Detail
from qcsvm.training.config.sections import DecisionRule
from qcsvm.training.fitting.branch import TrainedBranch

_PARTS_FOR_A_PROBABILITY = 5


def on_one_scale(trained: Sequence[TrainedBranch], rule: DecisionRule) -> list[Branch]:
    """Each branch in units of its good photos' spread, so that none drowns another.

    Without a target the threshold is 0, and each branch keeps its own boundary there.
    """
    if len(trained) == 1:
        return [trained[0].branch]
    branches = []
    for each in trained:
        good = each.search.chosen.outputs[each.search.features.folds.targets < 0]
        median, high = np.quantile(good, [0.5, 0.9])
        has_target = rule.max_escape_rate or rule.max_false_reject_rate
        scale = {
            "centre": float(median) if has_target else 0.0,
            "spread": float(high - median) or 1,
        }
        branches.append(each.branch.model_copy(update=scale))
    return branches


def out_of_fold(model: Model, trained: Sequence[TrainedBranch], dataset: Dataset) -> Scored:
    """The verdicts that the line would give, from fits and guards that never saw the example."""
    details: list[tuple[int, Detail]] = []
    for view in dataset.view_names:
        own = [(x, t) for x, t in zip(model.branches, trained, strict=True) if x.view == view]
        results, objections = [], []
        for branch, each in own:
            chosen, maps = each.search.chosen, None
            if chosen.maps and isinstance(dataset, PhotoDataset):
                maps = tuple(
                    map(branch.placed, chosen.maps, dataset.photos.take(each.search.rows).sizes)
                )
            result = BranchResult(branch.rescaled(chosen.outputs), maps, each.out_of_fold_kinds)
            results.append(result)
            objections.append(each.guard.out_of_fold if each.guard else [])
        rows = own[0][1].search.rows.tolist()
        details += zip(rows, model.combine(view, results, objections), strict=True)
    return Scored.of(details)


def with_decision(
    model: Model,
    trained: Sequence[TrainedBranch],
    dataset: Dataset,
    grouping: Grouping,
    rule: DecisionRule,
) -> Model:
    rates = rule.max_escape_rate, rule.max_false_reject_rate
    threshold = 0.0
    if any(rates):
        # With nothing passing, the guard objects only to photos that it would at any threshold.
        strict = Decision(pass_below=-np.finfo(float).max)
        scored = out_of_fold(model.model_copy(update={"decision": strict}), trained, dataset)
        shots = shots_of(model.views, dataset, grouping, scored.rows)
        is_defective = dataset.classes[scored.rows] == 1
        threshold = threshold_of_shots(
            shots, scored.scores, is_defective, scored.is_unusable, *rates
        )
    decision = Decision(
        pass_below=threshold,
        fail_from=threshold,
        max_escape_rate=rates[0],
        max_false_reject_rate=rates[1],
    ).with_band(rule.review_band)
    return model.model_copy(update={"decision": decision})


def with_probability(
    model: Model, scored: Scored, dataset: Dataset, grouping: Grouping, rule: DecisionRule
) -> Model:
    """From out-of-fold scores, where each class has parts enough."""
    rows, scores = scored.rows[~scored.is_unusable], scored.scores[~scored.is_unusable]
    is_defective, parts = dataset.classes[rows] == 1, grouping.parts[rows]
    fewest = min(len(np.unique(parts[members])) for members in (is_defective, ~is_defective))
    sigmoid = None
    if dataset.targets.task == "inspection" and fewest >= _PARTS_FOR_A_PROBABILITY:
        sigmoid = fit_sigmoid(scores, is_defective)
    if sigmoid is None:
        if rule.defect_share:
            log.warning(
                "decision.defect_share has no effect: a probability takes %s good and %s "
                "defective parts to train on, and scores that tell them apart.",
                *[_PARTS_FOR_A_PROBABILITY] * 2,
            )
        return model
    sigmoid = sigmoid.model_copy(update={"line_share": rule.defect_share})
    return model.model_copy(update={"probability": sigmoid})
