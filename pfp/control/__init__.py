"""Turning a model's predicted chunks into one action a step."""
