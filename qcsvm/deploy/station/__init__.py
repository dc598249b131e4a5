"""The production line: verdicts as photos arrive, and their log."""
