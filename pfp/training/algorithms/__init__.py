"""pfp's Composer algorithms."""
