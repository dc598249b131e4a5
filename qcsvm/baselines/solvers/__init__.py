"""Solvers for the baseline learners."""
