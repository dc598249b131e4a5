"""Each file format's way from bytes to an upright picture, where Pillow alone would go wrong."""
