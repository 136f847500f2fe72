"""What errors on recorded data are called in files, metrics and tables. Their readers need no torch."""

import re
from dataclasses import dataclass

# The predictors and the groups of episodes, by their keys in action_errors.json.
POLICY = "policy"
SHUFFLED = "shuffled_camera"
REPEAT = "repeat_last_action"
MEAN = "mean_action"
PREDICTORS = {POLICY: "policy", SHUFFLED: "camera shuffled", REPEAT: "repeat last action", MEAN: "mean action"}
GROUPS = {"held_out": "held out", "trained_on": "trained on"}

CONSTANT_PART_ERROR = 1e-6  # A part that a baseline predicts this well tells nothing about a policy.

POLICY_RMSE = "metrics/valid/action_rmse"
REPEAT_RMSE = "metrics/valid/repeat_rmse"
_POLICY_METRIC = re.compile(rf"{POLICY_RMSE}(?:_(?P<unit>[^/]+))?/(?P<label>.*)", re.DOTALL)


@dataclass(frozen=True)
class PartName:
    """A joint or another part of the action. `unit` is None where only the robot's owner knows it."""

    label: str
    unit: str | None

    def __str__(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def metric(self, prefix: str) -> str:
        """Name its validation error, as in `metrics/valid/action_rmse_deg/elbow`."""
        return f"{prefix}_{self.unit}/{self.label}" if self.unit else f"{prefix}/{self.label}"

    @classmethod
    def of_metric(cls, name: str) -> "PartName | None":
        """Undo `metric(POLICY_RMSE)`. None for any other metric."""
        match = _POLICY_METRIC.fullmatch(name)
        return cls(match["label"], match["unit"]) if match else None
