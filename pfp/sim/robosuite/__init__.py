"""What the simulators that are built on robosuite share."""
