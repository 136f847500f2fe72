"""The settings of `pfp train`: their types, where their values come from, and which have no effect."""
