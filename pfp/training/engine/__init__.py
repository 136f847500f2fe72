"""Assembling Composer's Trainer, and what a user adds to it."""
