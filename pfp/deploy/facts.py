"""What a robot's side must know of a policy, whether that runs here or on a server."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pfp.control.bounds import Bounds, VectorBounds, is_circular
from pfp.control.interval import Interval
from pfp.control.summary import ModelSummary
from pfp.core.columns import DataDescription
from pfp.core.description import CameraRecord
from pfp.core.spec import Spec

if TYPE_CHECKING:  # A robot that only asks a server needs no torch.
    from pfp.models.model import Model

_CHANGE_MARGIN = 2.0  # Times the largest change that was recorded.
_LEAST_CHANGE = 0.02  # Of a column's recorded range.
_UNRECORDED_CHANGE = 0.25  # Likewise, for a bundle from before the changes were recorded.


@dataclass(frozen=True)
class PolicyFacts:
    """A policy's inputs and outputs, and how the robot moved in its demonstrations.

    Attributes:
        names: By column, what the dataset called each entry of a vector, where it did.
        max_change: (A,): the most that `pfp run` lets each entry of an action change in a step.
        largest_steps: (A,): the most that it did change in the data.
        whole_actions: Whether they were stored as integers.
        recorded: The range of the actions and of each observed vector, by key. An observed rotation's is unbounded.
        far: By observed vector, the bounds outside which the guard stops the policy.
        starts: The (episode, d) first values of the same columns, in some episodes. They may be unknown.
        cameras: By column, thumbnails of what it showed. They may be unknown.
        bundle_hash: Identifies the model.
    """

    spec: Spec
    n_action_steps: int
    names: Mapping[str, list[str]]
    description: DataDescription
    max_change: NDArray
    largest_steps: NDArray
    whole_actions: bool
    recorded: Mapping[str, Interval]
    far: Mapping[str, Interval]
    starts: Mapping[str, NDArray]
    cameras: Mapping[str, CameraRecord]
    bundle_hash: str

    @classmethod
    def of(cls, model: "Model", acting_spec: Spec | None = None) -> "PolicyFacts":
        """`acting_spec` is a Controller's, which differs from the model's with a planner or a ranker."""
        from pfp.runs.bundle import model_hash  # It needs torch.

        return cls.from_summary(ModelSummary.of(model), model_hash(model), acting_spec)

    @classmethod
    def from_summary(cls, summary: ModelSummary, bundle_hash: str, acting_spec: Spec | None = None) -> "PolicyFacts":
        spec = acting_spec or summary.spec
        actions = summary.action_range
        spans = actions.widths.clip(min=0)
        stats = summary.recorded
        if stats["largest_action_steps"] is None:
            max_change = _UNRECORDED_CHANGE * spans
            largest = max_change / _CHANGE_MARGIN
        else:  # With a stride, a target is held and then jumps.
            largest = np.array(stats["largest_action_steps"])
            max_change = np.maximum(_CHANGE_MARGIN * spec.stride * largest, _LEAST_CHANGE * spans)
        vectors = Bounds(summary).vectors
        return cls(
            spec,
            summary.n_action_steps,
            summary.names,
            summary.data_description,
            max_change,
            largest,
            stats["whole_actions"],
            recorded={key: _raw_range(bounds) for key, bounds in vectors.items()} | {spec.action_key: actions},
            far={key: bounds.far for key, bounds in vectors.items()},
            starts={key: np.array(rows) for key, rows in stats["starts"].items()},
            cameras=stats["cameras"],
            bundle_hash=bundle_hash,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "spec": self.spec.to_json(),
            "n_action_steps": self.n_action_steps,
            "names": self.names,
            "description": self.description.to_json(),
            "max_change": self.max_change.tolist(),
            "largest_steps": self.largest_steps.tolist(),
            "whole_actions": self.whole_actions,
            "recorded": _listed(self.recorded),
            "far": _listed(self.far),
            "starts": {key: rows.tolist() for key, rows in self.starts.items()},
            "cameras": self.cameras,
            "bundle_hash": self.bundle_hash,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "PolicyFacts":
        return cls(
            Spec.from_json(stored["spec"]),
            stored["n_action_steps"],
            stored["names"],
            DataDescription.from_json(stored["description"]),
            np.array(stored["max_change"]),
            np.array(stored["largest_steps"]),
            stored["whole_actions"],
            recorded={key: Interval(*np.array(ends)) for key, ends in stored["recorded"].items()},
            far={key: Interval(*np.array(ends)) for key, ends in stored["far"].items()},
            starts={key: np.array(rows) for key, rows in stored["starts"].items()},
            cameras=stored["cameras"],
            bundle_hash=stored["bundle_hash"],
        )


def _raw_range(bounds: VectorBounds) -> Interval:
    ends = [
        np.repeat([[-np.inf], [np.inf]], part.raw.size, axis=1)
        if is_circular(part.raw)
        else np.stack([part.recorded.low, part.recorded.high])
        for part in bounds.parts
    ]
    return Interval(*np.hstack(ends))


def _listed(intervals: Mapping[str, Interval]) -> dict[str, list[list[float]]]:
    return {key: interval.to_json() for key, interval in intervals.items()}
