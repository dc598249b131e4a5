"""The grid: its tasks, their executors, the journal and the choice."""
