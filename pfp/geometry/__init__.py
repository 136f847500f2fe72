"""Poses, point clouds and cameras as plain NumPy functions."""
