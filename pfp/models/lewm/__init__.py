"""LeWorldModel: a world model that learns its encoder from pixels."""
