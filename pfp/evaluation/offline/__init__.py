"""Scoring a policy against recorded actions, with no simulator."""
