"""A ball in a U-shaped maze."""
