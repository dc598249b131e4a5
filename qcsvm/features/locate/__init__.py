"""Finding the part in a photo, by matching its edges with a template of the good parts'."""
