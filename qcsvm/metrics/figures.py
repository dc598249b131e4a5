"""How a model did on labelled examples, as the figures of summary.json and `evaluate`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from qcsvm.base.arrays import Indices, Mask, Matrix, Vector
from qcsvm.data.labels import DEFECTIVE, GOOD, Targets, distinct, predicted_classes
from qcsvm.metrics.bounds import upper_bound
from qcsvm.model.decision import ERROR, REVIEW

Figures = dict[str, Any]


def figures_of(
    targets: Targets,
    labels: Sequence[str],
    outputs: Matrix,
    verdicts: Sequence[str],
    threshold: float,
) -> Figures:
    """Accuracy, kappa and AUC judge the score alone; the counts judge the verdict."""
    if targets.task == "regression":
        misses = outputs - targets.encode(labels)
        mse, mae = float((misses**2).mean()), float(np.abs(misses).mean())
        return {"count": len(labels), "mse": mse, "mae": mae}
    truth, guess = targets.class_numbers(labels), predicted_classes(outputs, threshold)
    names = [
        targets.classes[n] if n >= 0 else label for n, label in zip(truth, labels, strict=True)
    ]
    pairs = Counter(zip(names, verdicts, strict=True))
    apart = [verdict for verdict in (REVIEW, ERROR) if verdict in verdicts]
    figures = {
        "count": len(labels),
        "accuracy": float((truth == guess).mean()),
        "error_rate_upper": upper_bound(int((truth != guess).sum()), len(truth)),
        "kappa": _kappa(truth, guess),
        "roc_auc": roc_auc(outputs[:, 0], truth == 1) if targets.width == 1 else None,
        "reviews": list(verdicts).count(REVIEW),
        "confusion": {
            name: {verdict: pairs[name, verdict] for verdict in (*targets.classes, *apart)}
            for name in dict.fromkeys([*targets.classes, *distinct(names)])
        },
    }
    if targets.task != "inspection":
        return figures
    given, kinds = np.array(verdicts), np.array(labels)
    return (
        figures
        | _rate(DEFECTIVE, "escape", given[truth == 1] == GOOD)
        | _rate(GOOD, "false_reject", given[truth == 0] == DEFECTIVE)
        | {
            "by_kind": {
                kind: _rate(DEFECTIVE, "escape", given[kinds == kind] == GOOD)
                for kind in distinct(kinds[truth == 1].tolist())
            }
        }
    )


def _rate(of: str, miss: str, is_miss: Mask) -> Figures:
    count, misses = len(is_miss), int(is_miss.sum())
    return {
        of: count,
        f"{miss}s": misses,
        f"{miss}_rate": misses / count if count else None,
        f"{miss}_rate_upper": upper_bound(misses, count),
    }


def roc_auc(scores: Vector, is_positive: Mask) -> float | None:
    """How often a positive outscores a negative; a tie counts half."""
    negatives, positives = np.sort(scores[~is_positive]), scores[is_positive]
    if not (len(negatives) and len(positives)):
        return None
    below = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / 2 / len(negatives))


def _kappa(truth: Indices, guess: Indices) -> float | None:
    by_chance = sum((truth == each).mean() * (guess == each).mean() for each in np.unique(guess))
    return float(((truth == guess).mean() - by_chance) / (1 - by_chance)) if by_chance < 1 else None
