"""The report's charts, each as an SVG picture."""

import base64
import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from qcsvm.base.arrays import Mask, Vector
from qcsvm.metrics.probability import Reliability
from qcsvm.results.learning_curve import LearningCurve
from qcsvm.results.run import BranchSearch
from qcsvm.search.selection import Cell

_BLUE, _ORANGE = "#2b6cb0", "#dd6b20"
_STYLE = {
    # Text that stays text is drawn by the browser, which is quicker and knows every script.
    "svg.fonttype": "none",
    "svg.hashsalt": "qcsvm",
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "axes.xmargin": 0.06,
}


@dataclass
class _Chart:
    axes: Axes
    uri: str = ""


@contextmanager
def _chart(across: str, up: str) -> Iterator[_Chart]:
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.8, 3.1))
        chart = _Chart(figure.add_axes((0.13, 0.15, 0.84, 0.72), xlabel=across, ylabel=up))
        yield chart
        figure.legend(loc="upper center", ncols=4, columnspacing=1, handletextpad=0.4)
        content = io.BytesIO()
        figure.savefig(content, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type"]))
        chart.uri = f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"


def score_histogram(
    scores: Vector, is_second: Mask, names: tuple[str, ...], threshold: float, band: float
) -> str:
    low, high = np.quantile(scores, [0.002, 0.998])
    low, high = min(low, threshold), max(high, threshold)
    step = (high - low or 1) / 40
    # One edge lies on the threshold, so that no bar straddles it.
    edges = threshold + step * np.arange((low - threshold) // step, (high - threshold) // step + 2)
    with _chart("score", "count") as chart:
        for name, members, colour in zip(
            names, (~is_second, is_second), (_BLUE, _ORANGE), strict=True
        ):
            counts = np.histogram(scores[members].clip(low, high), edges)[0]
            chart.axes.stairs(counts, edges, fill=True, alpha=0.6, color=colour, label=name[:20])
        chart.axes.axvline(threshold, color="black", linewidth=1, label="threshold")
        if band:
            chart.axes.axvspan(
                threshold - band, threshold + band, color="0.5", alpha=0.25, label="review"
            )
    return chart.uri


def trade_off(goods: Vector, defects: Vector, threshold: float) -> str:
    goods, defects, scores = np.sort(goods), np.sort(defects), np.concatenate([goods, defects])

    def rates(thresholds: Vector) -> tuple[Vector, Vector]:
        escapes = 100 * np.searchsorted(defects, thresholds) / len(defects)
        return escapes, 100 - 100 * np.searchsorted(goods, thresholds) / len(goods)

    with _chart("escapes (% of defective parts)", "false rejects (% of good parts)") as chart:
        axes = chart.axes
        axes.plot(*rates(np.append(np.unique(scores), np.inf)), color=_BLUE, label="any threshold")
        axes.plot(
            *rates(np.array([threshold])), "o", color="black", label="this model's", clip_on=False
        )
        ticks, names = (
            [0, 0.1, 0.3, 1, 3, 10, 30, 100],
            FuncFormatter(lambda value, _: f"{value:g}"),
        )
        axes.set_xscale("symlog", linthresh=0.1, linscale=0.4)
        axes.set_yscale("symlog", linthresh=0.1, linscale=0.4)
        axes.set(xlim=(-0.01, 100), ylim=(-0.01, 100), xticks=ticks, yticks=ticks)
        axes.grid(color="0.92")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(names)
            axis.set_minor_locator(NullLocator())
    return chart.uri


def cost_against(search: BranchSearch, across: str, measure: Callable[[Cell], float]) -> str:
    """Each certified setting as a point, in a colour for its learner."""
    criterion, points = search.criteria[-1], defaultdict(list)
    for cell in search.cells:
        if cell.converged:
            points[cell.setting.learner.name].append((measure(cell), cell.cost))
    with _chart(across, criterion.words + " (%)" * criterion.is_percent) as chart:
        axes, chosen = chart.axes, search.chosen
        for (name, own), marker in zip(points.items(), "os^Dv" * len(points), strict=False):
            axes.plot(*np.transpose(own), marker, markersize=4, alpha=0.7, label=name)
        axes.plot(measure(chosen), chosen.cost, "o", ms=11, mfc="none", mec="black", label="chosen")
        axes.set_xscale("log")
        least, most = axes.get_xlim()
        axes.set_xlim(least / 1.6, most * 1.6)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 50 * least else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axes.xaxis.set_minor_locator(NullLocator())
        # Hopeless settings would squeeze the interesting ones into a line.
        bests = max(min(cost for _, cost in own) for own in points.values())
        usual = np.quantile([cell.cost for cell in search.cells if cell.converged], 0.75)
        top = 1.4 * max(bests, usual, chosen.cost) or 1
        axes.set_ylim(-0.03 * top, top)
    return chart.uri


def fitted_against_true(truth: Vector, fitted: Vector) -> str:
    shown = slice(None, None, -(-len(truth) // 2000))
    with _chart("label", "prediction") as chart:
        chart.axes.plot(truth[shown], fitted[shown], ".", color=_BLUE, alpha=0.5, label="example")
        ends = [truth.min(), truth.max()]
        chart.axes.plot(ends, ends, color="black", linewidth=1, label="exact")
    return chart.uri


def reliability_plot(reliability: Reliability) -> str:
    with _chart("probability given", "share that was defective") as chart:
        axes, bins = chart.axes, reliability.bins
        axes.plot([0, 1], [0, 1], color="black", linewidth=1, label="exact")
        points = [(each.predicted, each.observed) for each in bins]
        axes.plot(*np.transpose(points), "o-", color=_BLUE, label="examples, with their count")
        for each, point in zip(bins, points, strict=True):
            axes.annotate(f"{each.count:,}", point, (5, -10), textcoords="offset points", size=8)
    return chart.uri


def learning_curves(curve: LearningCurve) -> str:
    with _chart("parts of that class trained on", "misranked pairs (%)") as chart:
        for name, own, colour in (
            ("good", curve.good, _BLUE),
            ("defective", curve.defective, _ORANGE),
        ):
            points = [(point.parts, point.misranked_percent) for point in own.points]
            chart.axes.plot(*np.transpose(points), "o-", color=colour, label=name)
        chart.axes.set(xlim=(0, None), ylim=(0, None))
    return chart.uri
