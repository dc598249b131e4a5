"""Judging photos and tables with a saved model."""
