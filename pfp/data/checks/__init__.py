"""What only the values of a dataset can tell: faults, angles, late actions and sensors' statistics."""
