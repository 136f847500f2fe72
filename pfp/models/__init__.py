"""The contracts of a model, and one folder for each method."""
