"""scikit-learn estimators over the code that `qcsvm run` uses."""

from qcsvm.estimators.grid import SVMGridSearch
from qcsvm.estimators.learners import SparrowRegressor, SRCClassifier, SVMClassifier
from qcsvm.estimators.steps import FisherSelector, NormScaler

__all__ = [
    "FisherSelector",
    "NormScaler",
    "SRCClassifier",
    "SVMClassifier",
    "SVMGridSearch",
    "SparrowRegressor",
]
