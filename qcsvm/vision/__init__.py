"""Steps on pictures, pretrained networks, locating the part, and the guard."""
