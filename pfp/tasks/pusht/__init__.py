"""Push-T, as a benchmark for policies and with goal poses for world models."""
