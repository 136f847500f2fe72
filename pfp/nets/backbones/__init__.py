"""Backbones turn each frame's normalised observations into a feature vector, or into tokens."""
