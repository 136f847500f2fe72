"""Small torch functions: devices, precision, keyed noise and rotations."""
