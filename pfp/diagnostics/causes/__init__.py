"""`pfp diagnose`: why a policy fails, and which demonstrations hurt it."""
