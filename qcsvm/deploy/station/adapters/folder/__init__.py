"""Photos that a camera saves in a folder."""
