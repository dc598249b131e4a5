"""Inspecting photos that are sent over HTTP, and serving the operator's page."""
