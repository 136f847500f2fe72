"""Simulators built on robosuite. Only `views` imports MuJoCo at once."""
