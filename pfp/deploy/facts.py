"""What a robot's side must know of a policy, whether that runs here or on a server."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pfp.core.spec import Spec

if TYPE_CHECKING:  # A robot that only asks a server needs no torch.
    from pfp.models.model import Model

_CHANGE_MARGIN = 2.0  # Times the largest change that was recorded.
_LEAST_CHANGE = 0.02  # Of a column's recorded range.
_UNRECORDED_CHANGE = 0.25  # Likewise, for a bundle from before the changes were recorded.


@dataclass(frozen=True)
class PolicyFacts:
    """A policy's inputs and outputs.

    Attributes:
        names: By column, what the dataset called each entry of a vector, where it did.
        max_change: For each of an action's columns, the most that `pfp run` lets it change in a step.
    """

    spec: Spec
    n_action_steps: int
    names: Mapping[str, list[str]]
    max_change: list[float]

    @classmethod
    def of(cls, model: "Model") -> "PolicyFacts":
        recorded = model.preprocessor.action_range
        spans = (recorded.high - recorded.low).clamp(min=0).cpu().numpy()
        largest = model.description["recorded"]["largest_action_steps"]
        if largest is None:
            max_change = _UNRECORDED_CHANGE * spans
        else:  # With a stride, a target is held and then jumps.
            max_change = np.maximum(_CHANGE_MARGIN * model.spec.stride * np.array(largest), _LEAST_CHANGE * spans)
        return cls(model.spec, getattr(model, "n_action_steps", 1), model.description["names"], max_change.tolist())

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "spec": self.spec.to_json()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "PolicyFacts":
        return cls(Spec.from_json(stored["spec"]), stored["n_action_steps"], stored["names"], stored["max_change"])
