"""pfp's Composer loggers."""
