"""Finding the part in a photo, and cutting it out upright."""
