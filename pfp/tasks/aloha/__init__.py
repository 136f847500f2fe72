"""Two ViperX arms in the MuJoCo scenes of gym-aloha."""
