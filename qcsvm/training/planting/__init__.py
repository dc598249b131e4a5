"""Synthetic defects in good photos, which show what a model sees while there are no real ones."""
