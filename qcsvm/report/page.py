"""report.html: one page that needs nothing else."""

from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from qcsvm.audit.findings import case_words
from qcsvm.metrics import wording
from qcsvm.report import charts, galleries
from qcsvm.report.pictures import shade
from qcsvm.report.pivot import Pivot, cell_words, pivots
from qcsvm.results.run import RunResult


def report_page(result: RunResult) -> str:
    environment = Environment(
        loader=PackageLoader("qcsvm.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": wording.percent,
        "bound": wording.bound,
        "count": "{:,}".format,
    }
    dataset, costs = result.dataset, [cell.cost for cell in result.cells]
    least, most = min(costs), max(costs)
    # On a logarithmic scale, or one hopeless setting would leave all others one colour.
    floor = max(least, most / 200) or 1

    def colour(cost: float) -> str:
        return shade(np.log(max(cost, floor) / floor) / max(np.log(max(most, floor) / floor), 0.5))

    picture = dataset.rows.picture
    has_gallery = bool(picture and dataset.targets.classes)
    return environment.get_template("report.html").render(
        result=result,
        summary=result.summary,
        criterion=result.criteria[-1],
        chosen_words=cell_words(result.chosen, result.cells),
        heat_maps=[part for pivot in pivots(result.cells) for part in _by_loss(pivot)],
        colour=colour,
        case_words=case_words,
        wording=wording,
        what="photos" if picture else "rows",
        is_wide=bool(picture and picture[1] >= 2 * picture[0]),
        maps=galleries.fisher_maps(result) if has_gallery else [],
        examples=galleries.examples(result) if has_gallery else [],
        mistakes=list(galleries.mistakes(result)) if has_gallery else [],
        score_charts=_score_charts(result),
        size_charts=_size_charts(result),
    )


def _by_loss(pivot: Pivot) -> list[Pivot]:
    if pivot.row_keys[:1] != ["loss"]:
        return [pivot]
    losses = dict.fromkeys(heads[0] for heads, _ in pivot.rows)
    return [
        Pivot(
            f"{pivot.title}, {loss} loss",
            pivot.row_keys[1:],
            pivot.columns,
            [(heads[1:], cells) for heads, cells in pivot.rows if heads[0] == loss],
        )
        for loss in losses
    ]


def _score_charts(result: RunResult) -> list[tuple[str, str]]:
    targets, decision = result.dataset.targets, result.model.decision
    truth, scores = result.features.folds.targets[:, 0], result.out_of_fold.outputs[:, 0]
    if not targets.classes:
        return [(charts.fitted_against_true(truth, scores), "Out-of-fold predictions.")]
    if targets.width > 1:
        return []
    marks: Any = targets.classes, decision.threshold, decision.review_band
    shown = [(charts.score_histogram(scores, truth > 0, *marks), "Out-of-fold scores.")]
    if targets.task == "inspection":
        caption = "What another threshold would do, out of fold."
        shown.append((charts.trade_off(scores, truth > 0, decision.threshold), caption))
    if held := result.holdout:
        classes = targets.class_numbers([result.dataset.labels[row] for row in held.rows])
        histogram = charts.score_histogram(held.outputs[:, 0], classes == 1, *marks)
        shown.append((histogram, "The saved model's scores on the holdout."))
    return shown


def _size_charts(result: RunResult) -> list[tuple[str, str]]:
    if len(result.cells) < 2:
        return []
    one = "photo" if result.dataset.rows.picture else "row"
    size = charts.cost_against(
        result, "size (thousands of numbers)", lambda c: max(c.size, 1) / 1e3
    )
    time = charts.cost_against(
        result, f"time a {one} (ms)", lambda c: 1e3 * (result.seconds(c) or 0)
    )
    return [
        (size, "Each point is a setting; the worst lie above the chart."),
        (time, f"Measured during the run, on one core, for one {one} that is already in memory."),
    ]
