"""Hydra configs, shipped as `pfp.conf`."""
