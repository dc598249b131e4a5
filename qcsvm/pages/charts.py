"""The report's charts, each as an SVG picture."""

from collections import defaultdict
from collections.abc import Callable
from itertools import cycle

import numpy as np

from qcsvm.core.arrays import Mask, Vector
from qcsvm.model.decision import Decision
from qcsvm.pages.plot import MARKERS, Axis, Plot
from qcsvm.results.grid import CrossValidationResult
from qcsvm.results.learning_curve import LearningCurve
from qcsvm.results.probability import Reliability
from qcsvm.results.run import BranchSearch

_COLOURS = ("#2b6cb0", "#dd6b20", "#2f855a", "#c53030", "#6b46c1", "#975a16", "#d53f8c")
_BLUE, _ORANGE, _GREEN, _RED = _COLOURS[:4]
_WIDEST_LINEAR = 12
_WIDE_TICKS = (-10, -2, 0, 2, 5, 10, 20, 50, 100, 1000)


def score_histogram(
    scores: Vector, is_second: Mask, names: tuple[str, ...], threshold: float, band: float
) -> str:
    low, high = np.quantile(scores, [0.002, 0.998])
    low, high = min(low, threshold), max(high, threshold)
    step = (high - low or 1) / 40
    # One edge lies on the threshold, so that no bar straddles it.
    edges = threshold + step * np.arange((low - threshold) // step, (high - threshold) // step + 2)
    counts = [np.histogram(scores[x].clip(low, high), edges)[0] for x in (~is_second, is_second)]
    left, right = threshold - band, threshold + band
    up = Axis.linear("count", 0, np.max(counts), least_step=1)
    plot = Plot(Axis.linear("score", min(edges[0], left), max(edges[-1], right)), up)
    if band:
        plot.area([left, left, right, right], [0, up.high, up.high, 0], "#ccc", "review")
    for name, own, colour in zip(names, counts, (_BLUE, _ORANGE), strict=True):
        plot.area(edges.repeat(2), np.pad(own.repeat(2), 1), colour, name[:20])
    plot.line([threshold, threshold], [0, up.high], "black", "threshold")
    return plot.uri()


def scores_and_limits(good: Vector, defective: Vector, decision: Decision) -> str:
    """A point for each part. The axis is logarithmic far from zero, where gross defects lie."""
    low, high = decision.pass_below, decision.fail_from
    everything = np.concatenate([good, defective, [low, high]])
    across = Axis.linear("score", everything.min(), everything.max())
    if everything.max() > _WIDEST_LINEAR:
        ticks = [x for x in _WIDE_TICKS if everything.min() - 0.5 <= x <= across.high]
        ends = 1.1 * min(everything.min(), 0) - 0.5, 1.1 * everything.max()
        across = Axis("score", *ends, ticks, lambda values: np.arcsinh(values / 2))
    plot = Plot(across, Axis("", 0, 1, []))
    if low < high:
        plot.area([low, low, high, high], [0, 1, 1, 0], "#ddd", "review")
    rows = (good, _BLUE, "good parts", 0.08), (defective, _ORANGE, "defective parts", 0.56)
    for scores, colour, name, bottom in rows:
        # Spread at random, so that equal scores do not hide one another.
        heights = bottom + 0.36 * np.random.default_rng(0).random(len(scores))
        if len(scores):
            plot.points(scores, heights, colour, name)
    plot.line([low, low], [0, 1], _GREEN, f"good below {low:.3g}")
    plot.line([high, high], [0, 1], _RED, f"defective from {high:.3g}")
    return plot.uri()


def _percent_axis(title: str) -> Axis:
    """Logarithmic, but with room for zero."""
    ticks = [0, 0.1, 0.3, 1, 3, 10, 30, 100]
    return Axis(title, -0.01, 100, ticks, lambda values: np.arcsinh(values / 0.08))


def trade_off(goods: Vector, defects: Vector, threshold: float) -> str:
    goods, defects, scores = np.sort(goods), np.sort(defects), np.concatenate([goods, defects])

    def rates(thresholds: Vector) -> tuple[Vector, Vector]:
        escapes = 100 * np.searchsorted(defects, thresholds) / len(defects)
        return escapes, 100 - 100 * np.searchsorted(goods, thresholds) / len(goods)

    across = _percent_axis("escapes (% of defective parts)")
    plot = Plot(across, _percent_axis("not passed (% of good parts)"))
    plot.line(*rates(np.append(np.unique(scores), np.inf)), _BLUE, "any limit")
    plot.points(*rates(np.array([threshold])), "black", "this model's")
    return plot.uri()


def cost_against(
    search: BranchSearch, across: str, measure: Callable[[CrossValidationResult], float]
) -> str:
    """Each certified setting as a point, in a colour for its learner."""

    def point_of(cv_result: CrossValidationResult) -> tuple[float, float]:
        # A time that the clock could not tell from zero has no logarithm.
        return max(measure(cv_result), 1e-3), cv_result.cost

    criterion, chosen, points = search.criteria[-1], search.chosen, defaultdict(list)
    for cv_result in search.cv_results:
        if cv_result.converged:
            points[cv_result.setting.learner.name].append(point_of(cv_result))
    measures, costs = np.concatenate(list(points.values())).T
    # Hopeless settings would squeeze the interesting ones into a line.
    bests = max(min(cost for _, cost in own) for own in points.values())
    top = 1.4 * max(bests, np.quantile(costs, 0.75), chosen.cost) or 1
    plot = Plot(
        Axis.logarithmic(across, measures.min(), measures.max()),
        Axis.linear(f"{criterion.words} (%)" if criterion.is_percent else criterion.words, 0, top),
    )
    for (name, own), colour, marker in zip(points.items(), cycle(_COLOURS), cycle(MARKERS)):
        x, y = np.transpose(own)
        plot.points(x, y, colour, name, marker)
    plot.ring(*point_of(chosen), "chosen")
    return plot.uri()


def fitted_against_true(truth: Vector, fitted: Vector) -> str:
    shown = slice(None, None, -(-len(truth) // 2000))
    low, high = truth.min(), truth.max()
    up = Axis.linear("prediction", min(low, fitted[shown].min()), max(high, fitted[shown].max()))
    plot = Plot(Axis.linear("label", low, high), up)
    plot.points(truth[shown], fitted[shown], _BLUE, "example")
    plot.line([low, high], [low, high], "black", "exact")
    return plot.uri()


def reliability_plot(reliability: Reliability) -> str:
    across = Axis.linear("probability given", 0, 1)
    plot = Plot(across, Axis.linear("share that was defective", 0, 1))
    plot.line([0, 1], [0, 1], "black", "exact")
    bins = reliability.bins
    predicted, observed = [each.predicted for each in bins], [each.observed for each in bins]
    plot.line(predicted, observed, _BLUE, "")
    plot.points(predicted, observed, _BLUE, "examples, with their count")
    for each in bins:
        plot.note(each.predicted, each.observed, f"{each.count:,}")
    return plot.uri()


def learning_curves(curve: LearningCurve) -> str:
    everything = [*curve.good.points, *curve.defective.points]
    plot = Plot(
        Axis.linear("parts of that class trained on", 0, max(x.parts for x in everything), 1),
        Axis.linear("misranked pairs (%)", 0, max(x.misranked_percent for x in everything)),
    )
    for name, own, colour in (("good", curve.good, _BLUE), ("defective", curve.defective, _ORANGE)):
        parts, misranked = [x.parts for x in own.points], [x.misranked_percent for x in own.points]
        plot.line(parts, misranked, colour, "")
        plot.points(parts, misranked, colour, name)
    return plot.uri()
