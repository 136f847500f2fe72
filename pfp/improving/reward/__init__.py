"""`method=reward`: a residual learns from the success of its own episodes."""
