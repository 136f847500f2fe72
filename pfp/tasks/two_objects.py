"""Cube stacking and block pushing, which count how many of two objects have entered their places, and in what order."""

from pfp.tasks.scripted import ScriptedTask


class TwoObjectTask(ScriptedTask):
    max_steps = 300
    metric, other_metrics = "entered", ("entered", "moved")
    position_unit, replay_tolerance = "m", 0.003
