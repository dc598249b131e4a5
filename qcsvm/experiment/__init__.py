"""A whole run, from a config to a run folder."""
