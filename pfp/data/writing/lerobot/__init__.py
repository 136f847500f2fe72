"""Writing LeRobot's dataset format v3.0, without the lerobot package."""
