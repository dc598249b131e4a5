"""Checks for reasons to distrust a result."""
