"""The HTML report of a training run, as one file with all pictures embedded."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qcsvm.data.dataset import PhotoDataset
from qcsvm.pages import charts
from qcsvm.pages.galleries import cut_outs, fisher_maps, galleries_of, region_pictures, region_rows
from qcsvm.pages.pictures import CaptionedPicture, shade
from qcsvm.pages.pivot import Pivot, pivots, setting_words
from qcsvm.pages.rendering import template
from qcsvm.results.defect_trials import PLANTED_CAUTION
from qcsvm.results.findings import case_words
from qcsvm.results.holdout_uses import Consultations
from qcsvm.results.run import BranchSearch, RunResult
from qcsvm.results.scores import ScoreTable
from qcsvm.results.summary import Summary


@dataclass(frozen=True)
class _Grid:
    """The tables and charts that the report shows for one hyperparameter search."""

    search: BranchSearch
    chosen_words: str
    heat_maps: list[Pivot]
    colour: Callable[[float], str]
    size_charts: list[tuple[str, str]]
    curve_charts: list[tuple[str, str]]
    fisher_maps: list[CaptionedPicture]


def report_page(result: RunResult, summary: Summary, looks: Consultations | None) -> str:
    """Return the HTML of a run's report.

    `looks` counts how often the holdout set has been scored, if the run has one.
    """
    photos = result.dataset if isinstance(result.dataset, PhotoDataset) else None
    width, height = photos.photos.usual_size if photos else (1, 1)
    return template("report.html").render(
        result=result,
        summary=summary,
        looks=looks,
        planted_caution=PLANTED_CAUTION,
        grids=[_grid(result, search) for search in result.searches],
        case_words=case_words,
        what="photos" if photos else "rows",
        is_wide=width >= 2 * height,
        regions=list(region_pictures(result, photos)) if photos else [],
        cut_outs=list(cut_outs(result, photos)) if photos else [],
        region_rows=region_rows(result),
        galleries=list(galleries_of(result, photos)) if photos and photos.targets.classes else [],
        score_charts=_score_charts(result),
    )


def _grid(result: RunResult, search: BranchSearch) -> _Grid:
    """Draw the heat maps, charts and Fisher score maps for one hyperparameter search."""
    costs, dataset = [each.cost for each in search.cv_results], result.dataset
    least, most = min(costs), max(costs)
    # The scale is logarithmic, or one very bad setting would give all others the same colour.
    floor = max(least, most / 200) or 1

    def colour(cost: float) -> str:
        return shade(np.log(max(cost, floor) / floor) / max(np.log(max(most, floor) / floor), 0.5))

    words = setting_words(search.chosen, search.cv_results)
    if search.has_one_class:
        return _Grid(search, words, [], colour, [], [], [])
    heat_maps = [part for pivot in pivots(search.cv_results) for part in _by_loss(pivot)]
    differences = []
    if isinstance(dataset, PhotoDataset) and dataset.targets.classes and not result.model.has_maps:
        differences = fisher_maps(search, dataset)
    example = "photo" if isinstance(dataset, PhotoDataset) else "row"
    curves = []
    if search.learning_curve:
        caption = "Each line thins out one class, and keeps all of the other."
        curves.append((charts.learning_curves(search.learning_curve), caption))
    return _Grid(
        search, words, heat_maps, colour, _size_charts(search, example), curves, differences
    )


def _by_loss(pivot: Pivot) -> list[Pivot]:
    """Split a table of settings into one table for each loss function."""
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
    """Return (SVG, caption) pairs that chart the out-of-fold and holdout scores."""
    dataset, decision, out_of_fold = result.dataset, result.model.decision, result.out_of_fold
    targets, scores = dataset.targets, out_of_fold.table.scores
    if not targets.classes:
        truth = result.searches[0].folds.targets[:, 0]
        return [(charts.fitted_against_true(truth, scores), "Out-of-fold predictions.")]
    if targets.width > 1:
        return []

    def chart(table: ScoreTable) -> str:
        table_scores = table.scores
        is_second = table.classes == 1
        if not result.expected:
            marks = decision.threshold, decision.review_band
            return charts.score_histogram(table_scores, is_second, targets.classes, *marks)
        is_scored = np.isfinite(table_scores)
        parts = table.shots.take(is_scored).scores(table_scores[is_scored], is_second[is_scored])
        return charts.scores_and_limits(*parts, decision)

    shown = [(chart(out_of_fold.table), "Out-of-fold scores.")]
    is_second = out_of_fold.table.classes == 1
    if targets.task == "inspection" and is_second.any():
        curve = charts.trade_off(
            *out_of_fold.table.shots.scores(scores, is_second), decision.pass_below
        )
        shown.append((curve, "What another limit for passing would do, out of fold."))
    if result.holdout:
        shown.append((chart(result.holdout.table), "The saved model's scores on the holdout."))
    if reliability := (result.holdout or out_of_fold).reliability:
        where = "on the holdout" if result.holdout else "on the scores that it was fitted to"
        caption = f"The probability, {where}. Its Brier score is {reliability.brier_score:.4f}."
        shown.append((charts.reliability_plot(reliability), caption))
    return shown


def _size_charts(search: BranchSearch, example: str) -> list[tuple[str, str]]:
    """Return (SVG, caption) pairs that plot each setting's cost against its size and speed.

    `example` is the word for one example, either "photo" or "row".
    """
    if len(search.cv_results) < 2:
        return []
    size = charts.cost_against(
        search, "size (thousands of numbers)", lambda c: max(c.size, 1) / 1e3
    )
    time = charts.cost_against(
        search, f"time a {example} (ms)", lambda c: 1e3 * (search.seconds(c) or 0)
    )
    return [
        (size, "Each point is a setting; the worst lie above the chart."),
        (
            time,
            f"Measured during the run, on one core, for one {example} that is already in memory.",
        ),
    ]
