"""Errors, files, threads, records and kernel matrices, which every other package uses."""
