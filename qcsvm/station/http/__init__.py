"""The HTTP adapter, which inspects posted photos and serves the operator's status page."""
