"""From overrides, through Hydra, to typed settings."""
