"""Scoring a model, in a simulator or on recorded data."""
