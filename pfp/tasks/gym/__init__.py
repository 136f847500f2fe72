"""A user's own gymnasium env."""
