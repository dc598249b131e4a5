"""Finding the photos that are copies of one shot, or shots of one part."""
