"""Anomaly detection on the patches of photos, which can be trained on good parts alone.

A network gives a feature vector, or token, for each patch. Several scorers rate a photo's tokens,
and each raw score becomes a z-score among good parts. Weighted sums of those are called blends, and
the highest blend is the photo's score.
"""
