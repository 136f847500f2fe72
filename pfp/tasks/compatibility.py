"""Checks that a dataset or a model fits a task's simulator. Each raises a `PfpError` that says what to change."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from pfp.core.errors import OtherTask, PfpError
from pfp.core.layouts import Layout
from pfp.core.spec import Spec
from pfp.data.columns import list_columns
from pfp.data.episodes import Column, Episodes, are_one_rate
from pfp.data.kinds import require_observable
from pfp.sim.base import Simulator

_TASKS_FOR_ROBOSUITE_FILES = ("robomimic", "libero")


def observed_columns(env: Simulator) -> dict[str, Column]:
    """Describe the simulator's observations as a dataset's columns."""
    return {key: Column(space.shape or (), np.dtype(space.dtype)) for key, space in env.observation_space.items()}


def require_recorded_in(episodes: Episodes, task_name: str) -> None:
    """Refuse a dataset whose metadata shows that it comes from another task."""
    recorded_in = episodes.metadata.get("task", task_name)
    is_robosuite_file = "robots" in episodes.metadata.get("env_args", {}).get("env_kwargs", {})
    if recorded_in == task_name and is_robosuite_file and task_name not in _TASKS_FOR_ROBOSUITE_FILES:
        recorded_in = "robomimic"
    if recorded_in and recorded_in != task_name:
        raise OtherTask(
            f"{episodes.path} does not fit task={task_name}: it was recorded in task={recorded_in}. Pass that, or "
            "task=real to train without a simulator.",
            recorded_in,
        )


def require_recorded_mode(
    episodes: Episodes, obs_keys: Sequence[str], presets: Mapping[str, Sequence[str]], task_name: str
) -> None:
    """Refuse the task's own demonstrations if they were collected for another `obs_mode` than that of `obs_keys`."""
    modes = [mode for mode, keys in presets.items() if all(map(episodes.has, keys))]
    missing = [key for key in obs_keys if not episodes.has(key)]
    is_preset = list(obs_keys) in map(list, presets.values())
    if episodes.metadata.get("task") == task_name and is_preset and missing and modes:
        advice = f"To train in task={task_name}, pass obs_mode={modes[0]}."
        raise OtherTask(f"{episodes.path} has no {', '.join(missing)}. {advice}", advice=advice)


def require_columns(
    episodes: Episodes, env: Simulator, obs_keys: Collection[str], target_key: str, task_name: str
) -> None:
    """Refuse a dataset that lacks an observed column or the targets' column, or has vectors of another size."""
    needed_shapes = {key: space.shape or () for key, space in env.observation_space.items() if key in obs_keys}
    needed_shapes[target_key] = env.action_space.shape
    if not all(_has_column(episodes, key, shape) for key, shape in needed_shapes.items()):
        needed = ", ".join(f"{key} {shape}" for key, shape in needed_shapes.items())
        raise OtherTask(
            f"{episodes.path} does not fit task={task_name}, which needs {needed}. "
            f"It has {list_columns(episodes)}. To train on it without a simulator, pass task=real."
        )


def _has_column(episodes: Episodes, key: str, shape: tuple[int, ...]) -> bool:
    if not episodes.has(key):
        return False
    is_vector = len(shape) == 1  # A cloud may have any number of points.
    return episodes.require(key).shape == shape or not is_vector


def require_observations(spec: Spec, env: Simulator, has_goals: bool, simulator_name: str) -> None:
    """Refuse a model that needs a column or a goal that the simulator does not give."""
    require_observable(spec, observed_columns(env), simulator_name)
    if spec.goal and not has_goals:
        raise PfpError(
            f"{simulator_name} gives no goals, which a planner or a policy with goal.source needs. Train without "
            "rollouts: rollout.episodes=0. If it is your own and does give goals, set has_goals = True in its task."
        )


def require_action_size(spec: Spec, env: Simulator, simulator_name: str) -> None:
    """Refuse a model whose actions have another size than the simulator's."""
    if spec.action_size != np.prod(env.action_space.shape):
        raise PfpError(f"{simulator_name} takes actions of shape {env.action_space.shape}, not ({spec.action_size},).")


def require_action_layout(spec: Spec, action_layout: Sequence[str], simulator_name: str) -> None:
    """Refuse a model whose actions mean something else than the simulator's, where both layouts are known."""
    if action_layout and spec.action_layout and not spec.action_layout.refines(Layout.parse(action_layout)):
        raise PfpError(
            f"{simulator_name} takes actions laid out as {list(action_layout)}, not {spec.action_parts.words()}."
        )


def require_control_rate(spec: Spec, control_hz: float | None, simulator_name: str) -> None:
    """Refuse a model whose data has another control rate than the simulator, where both rates are known."""
    if control_hz and spec.control_hz and not are_one_rate([spec.control_hz, control_hz]):
        raise PfpError(
            f"{simulator_name} runs at {control_hz:g} Hz, but the model's data at {spec.control_hz:g} Hz. Train "
            f"without it (task=real) or, if a rate is stated wrongly, set dataset.control_hz={control_hz:g}."
        )
