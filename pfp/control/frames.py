"""Turning a robot's raw observation into the frame that training would have shown the model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.data.episodes import Column
from pfp.data.kinds import kind_of, require_observable
from pfp.data.kinds.vector import as_numbers


def prepare_frame(spec: Spec, frame: Mapping[str, ArrayLike], rng_key: NDArray[np.int64]) -> dict[str, NDArray]:
    """Check one raw observation, and return copies of what the model observes.

    Args:
        rng_key: (1,), from which the clouds' points are drawn.

    Returns:
        By key: images as (..., h, w, 3) uint8, and as float32 depths (h, w, 1), clouds (point, 3 or 6) and vectors.
    """
    raw_keys = spec.raw_keys
    if not isinstance(frame, Mapping):
        raise PfpError(f"An observation is a dict with the keys {list(raw_keys)}, not a {type(frame).__name__}.")
    arrays = {key: as_numbers(key, value) for key, value in frame.items() if key in raw_keys}
    # The unobserved keys are passed too, for the message that says which keys there are.
    columns = {key: Column(arrays[key].shape if key in arrays else (), np.dtype(np.float32)) for key in frame}
    require_observable(spec, columns, "The observation")

    prepared = {}
    for observation in spec.observations:
        kind = kind_of(observation)
        arranged = {key: kind.arranged(observation, arrays[key][None])[0] for key in observation.raw_keys}
        prepared[observation.key] = kind.prepare(observation, arranged, rng_key)
    return prepared


def prepare_goal(spec: Spec, goal: Any, rng_key: NDArray[np.int64]) -> dict[str, NDArray]:
    """Check a goal, and return its prepared (t, ...) frames by key.

    Args:
        goal: A list of raw frames, or a single one, which stands for a goal that is at rest.
        rng_key: (1,), from which the clouds' points are drawn.
    """
    if spec.goal is None:
        raise PfpError("This policy was trained without goals, so it cannot be given one.")
    frames = [goal] * spec.goal.frames if isinstance(goal, Mapping) else goal
    if not isinstance(frames, list | tuple) or len(frames) != spec.goal.frames:
        raise PfpError(
            f"This policy needs a goal: a dict with the keys {list(spec.goal.keys)}, or a list of {spec.goal.frames}. "
            "A simulator gives it as `goal` in the info of its reset."
        )
    shown = tuple(observation for observation in spec.observations if observation.key in spec.goal.keys)
    goal_spec = replace(spec, observations=shown, state_layout=None)
    prepared = [prepare_frame(goal_spec, frame, rng_key) for frame in frames]
    return {key: np.stack([frame[key] for frame in prepared]) for key in spec.goal.keys}
