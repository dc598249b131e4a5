"""Anomaly detection on the patches of photos, which needs only good parts."""
