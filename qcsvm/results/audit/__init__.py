"""The audit: checks of the data and of a run for reasons to distrust the reported error rates."""
