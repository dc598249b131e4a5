"""Reading, checking and writing a config."""
