"""Keeping a model fit after its first day: review, compare, set a threshold, sign."""
