"""How well policies and world models learn and act."""
