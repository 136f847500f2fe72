"""What cube stacking and block pushing share."""

from pfp.tasks.scripted import ScriptedTask


class TwoObjectTask(ScriptedTask):
    """A task in which two objects must be brought to two targets, in any order.

    The metric `entered` counts the objects that have reached a target, and `moved` those that have moved at all.
    """

    max_steps = 300
    metric = "entered"
    other_metrics = ("entered", "moved")
    position_unit = "m"
    replay_tolerance = 0.003
