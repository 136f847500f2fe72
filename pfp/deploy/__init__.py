"""Getting a policy onto a robot: as a file, or from a server."""
