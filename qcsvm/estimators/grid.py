"""The SVM's cross-validated grid search, as a scikit-learn classifier."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Self

import numpy as np

from qcsvm.core.folds import Folds
from qcsvm.core.labels import predicted_classes
from qcsvm.core.memory import Budget, default_budget
from qcsvm.core.steps import ColumnStep
from qcsvm.core.threads import usable_cores
from qcsvm.data.parts import stratified_split
from qcsvm.estimators.base import Classifier, class_targets
from qcsvm.experiment.search.features import Features
from qcsvm.experiment.search.search import Search
from qcsvm.results.criteria import ERROR
from qcsvm.results.grid import choose
from qcsvm.svm.learner import Svm
from qcsvm.svm.preprocessing import Fisher, NormScale
from qcsvm.svm.protocol import VectorTrainer
from qcsvm.vision.pipeline import Pipeline

_AXES = ("loss", "C", "sigma")


class SVMGridSearch(Classifier):
    """Cross-validate a Gaussian SVM over `loss`, `C` and `sigma`, and refit the best setting.

    `norm_scale` and `fisher_threshold` fit those steps anew in each fold, which steps before this
    one in a Pipeline would not be.

    After `fit`: `classes_`, `best_params_`, `best_score_` (the accuracy, and optimistic), `gap_`
    of the refit, and `cv_results_` with `params`, `mean_test_score`, `nonzeros`, `gap` and
    `converged` for each setting.
    """

    def __init__(
        self,
        *,
        loss: str | Sequence[str] = "hinge",
        C: float | Sequence[float] = (1, 10, 100, 1000),
        sigma: str | float | Sequence[float] = "auto",
        norm_scale: bool = False,
        fisher_threshold: float | None = None,
        folds: int = 10,
        seed: int = 0,
        jobs: int | None = None,
    ) -> None:
        self.loss = loss
        self.C = C
        self.sigma = sigma
        self.norm_scale = norm_scale
        self.fisher_threshold = fisher_threshold
        self.folds = folds
        self.seed = seed
        self.jobs = jobs

    def fit(self, X: Any, y: Any) -> Self:
        rows, y = self._examples(X, y)
        self.classes_, targets = class_targets(y)
        axes = [np.ravel(getattr(self, key)).tolist() for key in _AXES]
        if self.folds < 2 or not all(axes) or (self.jobs is not None and self.jobs < 1):
            raise ValueError("A grid takes two folds or more, one job or more, and no empty axis.")
        learners = [Svm(**dict(zip(_AXES, cell, strict=True))) for cell in product(*axes)]
        steps: list[ColumnStep] = [NormScale()] if self.norm_scale else []
        if self.fisher_threshold is not None:
            steps.append(Fisher(threshold=self.fisher_threshold))
        classes, jobs = predicted_classes(targets), self.jobs or usable_cores()
        numbers = stratified_split(
            classes, classes, np.arange(len(rows)), [1] * self.folds, self.seed
        )
        folds = Folds.ungrouped(np.unique(numbers, return_inverse=True)[1], targets, self.seed)
        features = Features(Pipeline(tuple(steps)), VectorTrainer.of(rows, folds, steps, jobs))
        search = Search([features], learners, jobs, Budget(default_budget()).less(rows.nbytes))
        cells = search.run(ERROR)
        best = choose(cells)
        self._transforms = features.transforms
        self.gap_ = self._keep(search.runner.refit(0, best.setting.learner)).gap
        self.best_params_ = best.setting.learner.model_dump(include=set(_AXES))
        self.best_score_ = 1 - best.cost / 100
        self.cv_results_ = {
            "params": [cell.setting.learner.model_dump(include=set(_AXES)) for cell in cells],
            "mean_test_score": np.array([1 - cell.cost / 100 for cell in cells]),
            **{
                key: np.array([getattr(cell, key) for cell in cells])
                for key in ("nonzeros", "gap", "converged")
            },
        }
        return self
