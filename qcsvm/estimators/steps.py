"""The paper's scaling and pixel ranking, as scikit-learn transformers."""

from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from qcsvm.core.arrays import DenseOrSparse, Mask
from qcsvm.estimators.base import Estimator, class_targets
from qcsvm.svm.preprocessing import Fisher, fisher_scores, root_mean_squared_norm


class NormScaler(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Divide all features by one number, `norm_`: the root of the rows' mean squared norm."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self.norm_ = root_mean_squared_norm(self._rows(X, reset=True)) or 1.0
        return self

    def transform(self, X: Any) -> DenseOrSparse:
        check_is_fitted(self)
        return self._rows(X).values / np.float64(self.norm_)


class FisherSelector(SelectorMixin, Estimator):
    """Keep the columns whose Fisher score, in `scores_`, is at least the threshold."""

    def __init__(self, *, threshold: float = 0.1) -> None:
        self.threshold = threshold

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        Fisher(threshold=self.threshold)  # This refuses an invalid threshold.
        rows, y = self._examples(X, y)
        self.scores_ = fisher_scores(rows, class_targets(y)[1])
        return self

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        return self.scores_ >= self.threshold
