"""HTTP: photos that arrive as requests, and the status page, health and metrics of any station."""
