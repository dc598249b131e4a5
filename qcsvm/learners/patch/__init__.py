"""Fitting the scorers on patches, their calibrators, and the blends that join them."""
