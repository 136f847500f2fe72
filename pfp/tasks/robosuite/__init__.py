"""robosuite's Lift, Can and Square, and the simulator of any robomimic file."""
