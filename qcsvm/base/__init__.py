"""Errors, files, threads and record types that every other package uses."""
