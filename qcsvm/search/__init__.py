"""The grid: its config, its tasks, their executors, the journal and the choice."""
