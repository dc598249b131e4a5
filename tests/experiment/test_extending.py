"""A new loss and a new learner each take a class and a line in a list."""

from dataclasses import dataclass

import numpy as np
from support.common import rows_of, train

from qcsvm.core.learner import CLASSES_ONLY, Fit
from qcsvm.experiment.config.registry import LEARNERS
from qcsvm.svm.losses import LOSSES, Loss
from qcsvm.svm.predictor import Linear
from qcsvm.svm.vector_learner import VectorLearner


@dataclass(frozen=True)
class SmoothHinge(Loss):
    """Quadratic for margins from 0 to 1, and linear below."""

    upper = 1.0

    def value(self, margins):
        slope = np.clip(1 - margins, 0, 1)
        return slope * (1 - margins) - slope**2 / 2

    def conjugate(self, a):
        return a**2 / 2 - a

    def conjugate_derivatives(self, a):
        return a - 1, np.ones_like(a)


class Centroid(VectorLearner):
    """The class with the nearer mean."""

    name = "centroid"
    tasks = CLASSES_ONLY

    def memory(self, shape, capacity):
        return 2 * shape.dense_bytes

    def certificate(self):
        return "Nothing is optimised, so there is nothing to certify."

    @classmethod
    def path(cls, settings, fold):
        rows, sides = fold.matrices.train.evaluated(), fold.targets.T > 0
        own, rest = ((side @ rows) / side.sum(axis=1)[:, None] for side in (sides, ~sides))
        linear = Linear(weights=own - rest, bias=(rest**2 - own**2).sum(axis=1) / 2)
        size = linear.weights.size
        for _ in settings:
            yield Fit(linear.outputs(fold.matrices.test), size, size, None, True, lambda: linear)


def test_both_run_from_a_config(spots, tmp_path, monkeypatch):
    monkeypatch.setitem(LOSSES, "smooth_hinge", SmoothHinge())
    monkeypatch.setitem(LEARNERS, "centroid", Centroid)
    learners = [{"svm": {"loss": "smooth_hinge", "C": 100, "sigma": 0.2}}, "centroid"]
    grid = rows_of(train(tmp_path, spots, learners) / "grid.csv")
    assert [(row["error_percent"], row["converged"]) for row in grid] == [("0", "true")] * 2
