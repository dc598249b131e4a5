"""Reasons to distrust a result."""
