"""pfp's Composer callbacks."""
