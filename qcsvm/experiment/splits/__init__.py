"""Dividing the examples into the holdout, the folds and the branches of a model."""
