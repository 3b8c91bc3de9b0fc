"""Application modules whose imports depend on the process that loads them."""
