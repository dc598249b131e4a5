"""What a run found, as typed records."""
