"""Every numba loop. Import these lazily from code that prediction runs."""
