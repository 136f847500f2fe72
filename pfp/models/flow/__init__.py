"""Flow matching, after PointFlowMatch."""
