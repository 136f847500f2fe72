"""All that the guard and the robot's driver read of a model, without torch. An export stores it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pfp.control.interval import Interval
from pfp.core.columns import DataDescription
from pfp.core.description import Recorded
from pfp.core.layouts import Layout
from pfp.core.spec import Spec

if TYPE_CHECKING:
    from pfp.models.model import Model
    from pfp.processing.ranges import Range


@dataclass(frozen=True)
class ModelSummary:
    """A model's inputs and outputs, and what its training data held.

    Attributes:
        names: By column, what the dataset called each entry of a vector, where it did.
        ranges: By key, that of each cloud, vector and depth image. The state's is in `encoded_state_layout`.
        encoded_state_layout: The state as the network sees it, if it has a layout.
        fewest_points: By key, the fewest distinct points that a cloud had.
        ensemble: Whether it was scored with an ensemble of chunks.
        why_not_delayed: Why its chunks must arrive at once, if so.
    """

    spec: Spec
    n_action_steps: int
    names: Mapping[str, list[str]]
    data_description: DataDescription
    recorded: Recorded
    ranges: Mapping[str, Interval]
    action_range: Interval
    encoded_state_layout: Layout | None
    fewest_points: Mapping[str, float]
    ensemble: bool
    why_not_delayed: str | None

    @classmethod
    def of(cls, model: "Model") -> "ModelSummary":
        preprocessor = model.preprocessor
        ranges = preprocessor.range_of
        return cls(
            model.spec,
            getattr(model, "n_action_steps", 1),
            model.description["names"],
            DataDescription.from_json(model.description["data_description"]),
            model.description["recorded"],
            {key: _as_interval(recorded) for key, recorded in ranges.items()},
            _as_interval(preprocessor.action_range),
            preprocessor.state_form.network_layout if preprocessor.state_form else None,
            {cloud.key: float(ranges[cloud.key].get_buffer("fewest")) for cloud in model.spec.of_kind("cloud")},
            model.description["ensemble"],
            model.why_not_delayed,
        )

    def why_no_background(self, ensemble: bool | None = None) -> str | None:
        """Say why a policy's chunks cannot be computed while it acts, or return None if they can."""
        if self.ensemble if ensemble is None else ensemble:
            return "An ensemble predicts at every step, and so not in the background. Switch one of the two off."
        if self.why_not_delayed:
            return self.why_not_delayed
        if len(self.spec.action_offsets) < 2:
            return "A chunk of one action cannot run while the next is computed. Train with more n_pred_steps."
        return None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "spec": self.spec.to_json(),
            "data_description": self.data_description.to_json(),
            "ranges": {key: interval.to_json() for key, interval in self.ranges.items()},
            "action_range": self.action_range.to_json(),
            "encoded_state_layout": self.encoded_state_layout and self.encoded_state_layout.words(),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "ModelSummary":
        words = stored["encoded_state_layout"]
        parsed = {
            "spec": Spec.from_json(stored["spec"]),
            "data_description": DataDescription.from_json(stored["data_description"]),
            "ranges": {key: Interval(*np.array(ends, np.float32)) for key, ends in stored["ranges"].items()},
            "action_range": Interval(*np.array(stored["action_range"], np.float32)),
            "encoded_state_layout": Layout.parse(words) if words else None,
        }
        return cls(**{**stored, **parsed})


def _as_interval(recorded: "Range") -> Interval:
    return Interval(recorded.low.cpu().numpy(), recorded.high.cpu().numpy())
