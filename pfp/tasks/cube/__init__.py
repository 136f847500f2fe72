"""OGBench's cube stacking."""
