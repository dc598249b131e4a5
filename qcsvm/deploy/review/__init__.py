"""The page on which a person works through the doubtful photos."""
