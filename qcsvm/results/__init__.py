"""Scores, error rates and their bounds, limits, the audit, and the run folder."""
