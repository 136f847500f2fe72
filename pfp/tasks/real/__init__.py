"""Demonstrations with no simulator."""
