"""The CSV files of a run folder."""

from qcsvm.base.files import csv_bytes
from qcsvm.model.decision import scores_of
from qcsvm.results.run import RunResult, Scored


def grid_csv(result: RunResult) -> bytes:
    settings = [cell.setting.parameters() for cell in result.cells]
    keys = list(dict.fromkeys(key for setting in settings for key in setting))
    keys.sort(key=lambda key: key == "features" or "." in key)
    columns = [criterion.column for criterion in result.criteria]
    header = [*keys, *columns, "standard_error", "nonzeros", "size", "gap", "converged"]
    rows = (
        [
            *map(setting.get, keys),
            *(result.value(cell, criterion) for criterion in result.criteria),
            cell.standard_error,
            cell.nonzeros,
            cell.size,
            None if cell.gap is None else float(f"{cell.gap:.3g}"),
            cell.converged,
        ]
        for setting, cell in zip(settings, result.cells, strict=True)
    )
    return csv_bytes(header, rows)


def scored_csv(result: RunResult, scored: Scored) -> bytes:
    """Out-of-fold rows have their fold; the holdout's have the reason for their verdict."""
    columns = {
        "path": [result.dataset.names[row] for row in scored.rows],
        "label": [result.dataset.labels[row] for row in scored.rows],
        "fold": result.features.folds.numbers.tolist(),
        "score": scores_of(scored.outputs).tolist(),
        "verdict": [verdict for verdict, _ in scored.verdicts],
        "reason": [reason for _, reason in scored.verdicts],
    }
    del columns["reason" if scored is result.out_of_fold else "fold"]
    return csv_bytes(list(columns), zip(*columns.values(), strict=True))
