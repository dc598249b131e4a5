"""The guard, which stops photos that are unlike the training photos."""
