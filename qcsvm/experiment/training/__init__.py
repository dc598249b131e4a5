"""Training the branches of a model, and trying what was trained."""
