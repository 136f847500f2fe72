"""From stored demonstrations to batches of windows."""
