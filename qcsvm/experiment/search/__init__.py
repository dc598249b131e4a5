"""Cross-validating a grid of settings, on threads or on a cluster."""
