"""Looking at data, and proposing a config for it."""
