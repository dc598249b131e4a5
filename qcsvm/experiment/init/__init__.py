"""Looking at the user's data, and writing a config that suits it."""
