"""Tables and comparisons of finished runs. Only re-rolling an episode needs torch."""
