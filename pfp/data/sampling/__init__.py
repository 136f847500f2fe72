"""From episodes to batches of windows."""
