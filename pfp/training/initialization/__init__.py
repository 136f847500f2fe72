"""Building a run's model, and giving it its first weights: fitted to the data, or from `load_path`."""
