"""Backbones: the normalised observations of each frame to one feature vector."""
