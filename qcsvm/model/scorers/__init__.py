"""Scorers: each looks at a photo's patch grid in its own way, and gives a raw score and a map."""

# Importing a kind of stored part is what lets a model file name it.
from qcsvm.model.scorers import composition, memory_bank, placed, svms

__all__ = ["composition", "memory_bank", "placed", "svms"]
