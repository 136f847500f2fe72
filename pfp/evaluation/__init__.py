"""Scoring a model in a simulator."""
