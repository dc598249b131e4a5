"""Predictors, the decision rule, the review guard and the model file."""
