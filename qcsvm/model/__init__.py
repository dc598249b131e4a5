"""Predictors, the decision rule, the review guard and the model file."""

# Importing a kind of stored part is what lets a model file name it.
from qcsvm.model import coded, expansion, neighbours, scorers, version_1, version_2

__all__ = ["coded", "expansion", "neighbours", "scorers", "version_1", "version_2"]
