"""The commands: the only place that composes Hydra configs."""
