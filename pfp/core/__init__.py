"""What every other part needs, and which needs no torch."""
