"""The log of verdicts: writing it, reading it, checking its chain, and summing up a shift."""
