"""A dot in two rooms that a door joins."""
