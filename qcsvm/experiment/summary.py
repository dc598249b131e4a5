"""summary.json: a run's facts, for programs."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from qcsvm.base.errors import listed
from qcsvm.config.config import Config
from qcsvm.metrics.wording import shortfall
from qcsvm.results.run import RunResult
from qcsvm.search.selection import edges_of
from qcsvm.version import __version__

FORMAT_VERSION = 1
_HARMLESS_SHARE_OF_COPIES = 0.05
_LIBRARIES = ("numpy", "scipy", "numba", "cvxopt", "scikit-learn", "pillow")


def summary_of(result: RunResult, config: Config) -> dict[str, Any]:
    """What follows from the result alone."""
    chosen, threshold = result.chosen, result.model.decision.threshold
    folds = result.features.folds.count
    values = {criterion.column: result.value(chosen, criterion) for criterion in result.criteria}
    figures = result.out_of_fold.figures(result.dataset, threshold)
    return {
        "format_version": FORMAT_VERSION,
        "chosen": chosen.setting.parameters(),
        "criterion": result.criteria[-1].column,
        "threshold": threshold,
        "max_escape_rate": config.decision.max_escape_rate,
        "cross_validation": {"folds": folds, "optimistic": True, **values, **figures},
        "holdout": result.holdout and result.holdout.figures(result.dataset, threshold),
        "fits": {
            "settings": len(result.cells),
            "certified_settings": sum(cell.converged for cell in result.cells),
            "total": len(result.cells) * folds,
            "worst_gap": max((c.gap for c in result.cells if c.gap is not None), default=None),
        },
        "audit": [vars(finding) for finding in result.findings],
        "versions": {
            "qcsvm": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in _LIBRARIES},
        },
    }


def warnings_of(
    result: RunResult, config: Config, is_short_of_memory: bool, separated_copies: int
) -> Iterator[str]:
    summary = result.summary
    if separated_copies > _HARMLESS_SHARE_OF_COPIES * summary["data"]["count"]:
        yield (
            f"{separated_copies:,} photos seem to have a shifted, zoomed or stretched copy in "
            "another fold or across the holdout, so new parts may do far worse than these figures "
            "say. Set data.group_warped_copies to find out."
        )
    if uncertified := len(result.cells) - summary["fits"]["certified_settings"]:
        advice = "Raise max_iterations to give them longer."
        if is_short_of_memory:
            advice = (
                "They may have more support vectors than the memory budget holds: raise "
                "resources.memory, or give the svm an approximate kernel, such as nystrom: 1000."
            )
        yield f"{uncertified:,} settings were not certified, and could not be chosen. {advice}"
    if config.validation.selection == "best" and (edges := edges_of(result.chosen, result.cells)):
        yield f"The best setting lies on the grid's edge: {listed(edges)}. Try a wider one."
    if result.features.folds.preprocess_all and result.features.pipeline.column_steps:
        yield (
            "With preprocessing: all_data, the features were chosen with the labels of the "
            "held-out folds, as in the paper. That flatters the cross-validated figures."
        )
    if rate := config.decision.max_escape_rate:
        for part, where in (("cross_validation", "The training data"), ("holdout", "The holdout")):
            if summary[part] and (message := shortfall(summary[part], rate, where)):
                yield message
