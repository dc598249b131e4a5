"""From a config to a run folder, and the commands that work on finished runs."""
