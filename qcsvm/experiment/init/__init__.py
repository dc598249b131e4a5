"""The work of `qcsvm init`, which examines the user's data and writes a config that suits it."""
