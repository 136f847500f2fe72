"""What simulators share: the env contract, workers, the episode loop and rendering."""
