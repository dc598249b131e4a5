"""Error rates, their exact bounds, and the thresholds that keep them."""
