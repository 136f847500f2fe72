"""Measurements for docs/results.md. Run one from the checkout's top folder, as in `python -m benchmarks.speed.demo`."""
