"""The CSV files of a run folder."""

import math
from collections.abc import Sequence
from typing import Any

from qcsvm.core.files import csv_bytes
from qcsvm.data.dataset import PhotoDataset
from qcsvm.results.assessment import Assessment
from qcsvm.results.grid import CrossValidationResult
from qcsvm.results.run import BranchSearch, RunResult


def grid_csv(searches: Sequence[BranchSearch]) -> bytes:
    cv_results = [(search, cv_result) for search in searches for cv_result in search.cv_results]
    keys = list(
        dict.fromkeys(key for _, cv_result in cv_results for key in cv_result.setting.parameters())
    )
    keys.sort(key=lambda key: key == "features" or "." in key)
    keys += dict.fromkeys(each.column for search in searches for each in search.criteria)
    keys += ["standard_error", "nonzeros", "size", "gap", "converged"]
    keys += ["view", "region"] if searches[0].name else []
    return csv_bytes(keys, (map(_grid_row(*each).get, keys) for each in cv_results))


def _grid_row(search: BranchSearch, cv_result: CrossValidationResult) -> dict[str, Any]:
    return {
        **cv_result.setting.parameters(),
        **{criterion.column: search.value(cv_result, criterion) for criterion in search.criteria},
        "standard_error": cv_result.standard_error,
        "nonzeros": cv_result.nonzeros,
        "size": cv_result.size,
        "gap": None if cv_result.gap is None else float(f"{cv_result.gap:.3g}"),
        "converged": cv_result.converged,
        "view": search.view,
        "region": search.region,
    }


def scored_csv(result: RunResult, assessment: Assessment) -> bytes:
    dataset, scored, model = result.dataset, assessment.scored, result.model

    def of_rows(values: Sequence[str]) -> list[str]:
        return [values[row] for row in scored.rows.tolist()]

    columns: dict[str, Sequence[object]] = {
        "path": of_rows(dataset.names),
        "label": of_rows(dataset.labels),
        "fold": result.partition.folds.tolist() if assessment is result.out_of_fold else [],
        "score": scored.scores.tolist(),
        "verdict": scored.verdicts.tolist(),
        "reason": scored.reasons,
        "part": of_rows(result.partition.grouping.part_names),
        "view": of_rows(dataset.views) if model.views else [],
        "image_sha256": of_rows(dataset.hashes) if isinstance(dataset, PhotoDataset) else [],
        "kind": scored.kinds if any(branch.kind_classifier for branch in model.branches) else [],
        "probability": [x.probability for x in scored.inspections] if model.probability else [],
        "unusable": scored.is_unusable.tolist(),
        "reason_code": [x.reason_code for x in scored.inspections],
    }
    if isinstance(result.dataset, PhotoDataset) and model.targets.task == "inspection":
        pairs = list(
            zip(scored.scores.tolist(), (x.objection for x in scored.details), strict=True)
        )
        for case, passes in ("passing", True), ("failing", False):
            columns[f"unusable_if_{case}"] = [x if o.reason(passes) else None for x, o in pairs]
    if assessment is result.out_of_fold and (trained := result.decision.trained_scores) is not None:
        columns["trained_score"] = [None if math.isnan(x) else x for x in trained.tolist()]
    columns = {name: values for name, values in columns.items() if values}
    return csv_bytes(list(columns), zip(*columns.values(), strict=True))
