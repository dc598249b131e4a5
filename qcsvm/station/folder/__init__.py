"""Inspecting the photos that arrive in a folder."""
