"""Photos, manifests, tables, splits and synthetic joints."""
