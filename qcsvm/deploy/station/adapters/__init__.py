"""The ways into the station and out of it, one for each protocol."""
