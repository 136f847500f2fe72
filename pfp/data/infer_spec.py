"""Deriving a Spec from a dataset's columns: how they are observed, and where the targets come from."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

from pfp.core.errors import PfpError, require_choice
from pfp.core.layouts import Layout
from pfp.core.spec import NO_ACTIONS, Observation, Spec
from pfp.data.column_names import STATE_NAMES, may_be_command
from pfp.data.columns import is_training_only, list_columns, names_of_kind, require_kind
from pfp.data.episodes import Episodes
from pfp.data.kinds import KINDS, kind_of
from pfp.data.known_states import known_state_layout
from pfp.data.observed import refuse_unreadable_sensors, refuse_unsettled_sensors
from pfp.data.settings import DatasetSettings

log = logging.getLogger(__name__)


def possible_actions(episodes: Episodes, obs_keys: Sequence[str] = ()) -> list[str]:
    """List the columns that may hold the actions of a dataset in which none is called `action`.

    Those have "action" in their name, or are unused vectors whose name does not show them to be something else.
    """
    used = {*obs_keys, *STATE_NAMES, *episodes.metadata.get("joined", ())}
    candidates = []
    for name in (*episodes.columns, *episodes.unreadable):
        if is_training_only(episodes, name) and name != "action":
            continue
        column = episodes.columns.get(name)
        is_vector = column is not None and column.is_numeric and len(column.shape) < 2
        if "action" in name.lower() or (is_vector and name not in used and may_be_command(name)):
            candidates.append(name)
    return candidates


def choose_state_key(vectors: Sequence[str]) -> str | None:
    """Choose the observed vector that `state_layout` describes: one with a state's usual name, or else the first."""
    for name in STATE_NAMES:
        if name in vectors:
            return name
    return vectors[0] if vectors else None


def infer_spec(
    episodes: Episodes, obs_keys: Sequence[str], settings: DatasetSettings, n_obs_steps: int, n_pred_steps: int
) -> Spec:
    """Derive the spec of a model that observes `n_obs_steps` frames of `obs_keys` and predicts `n_pred_steps` targets.

    The targets come from `action`. A dataset with nothing like that column is taken to command its future states.
    """
    observations = _describe_observations(episodes, obs_keys, settings)
    vectors = [observation for observation in observations if not kind_of(observation).is_sensor]
    state_key = choose_state_key([vector.key for vector in sorted(vectors, key=lambda vector: len(vector.shape) > 1)])
    state_layout = settings.state_layout or known_state_layout(episodes, state_key)

    targets = _choose_targets(episodes, obs_keys, settings, state_key, state_layout)
    if targets.key in obs_keys and targets.first_offset == 0:
        raise PfpError("obs_keys holds 'action', which would show the policy the very action that it is to predict.")
    column = episodes.require(targets.key)
    if not column.is_numeric or len(column.shape) > 1:
        raise PfpError(f"{episodes.path}: a step of {targets.key!r} must be one vector, but has shape {column.shape}.")

    stride = settings.subs_factor
    return Spec(
        observations=observations,
        action_key=targets.key,
        action_size=int(math.prod(column.shape)),
        obs_offsets=_obs_offsets(n_obs_steps, stride),
        action_offsets=_action_offsets(targets.first_offset, n_pred_steps, stride),
        stride=stride,
        control_hz=settings.control_hz or episodes.metadata.get("control_hz"),
        state_key=state_key,
        state_layout=Layout.parse(state_layout) if state_layout else None,
        action_layout=Layout.parse(targets.layout) if targets.layout else None,
    )


def infer_video_spec(
    episodes: Episodes, obs_keys: Sequence[str] | None, settings: DatasetSettings, n_obs_steps: int, n_pred_steps: int
) -> Spec:
    """Derive a spec from data without actions. Only images are observed, and one number stands in for an action."""
    cameras = names_of_kind(episodes, "image")
    for key in obs_keys or ():
        if key in episodes.columns:
            require_kind(episodes, key)
        require_choice("In data without actions, each of obs_keys is a camera, and obs_keys", key, cameras)
    if not obs_keys:
        refuse_unreadable_sensors(episodes, "rgb")
        refuse_unsettled_sensors(episodes, ("image",))
    keys = obs_keys or cameras
    if not keys:
        raise PfpError(f"{episodes.path} has neither actions nor images to observe, but {list_columns(episodes)}.")

    stride = settings.subs_factor
    return Spec(
        observations=tuple(_describe_observation(episodes, key, settings) for key in sorted(keys)),
        action_key=NO_ACTIONS,
        action_size=1,
        obs_offsets=_obs_offsets(n_obs_steps, stride),
        action_offsets=_action_offsets(settings.action_offset or 0, n_pred_steps, stride),
        stride=stride,
        action_layout=Layout.parse(["other"]),
    )


def _obs_offsets(n_obs_steps: int, stride: int) -> tuple[int, ...]:
    """Count up to the present step: (-4, -2, 0) for three frames at a stride of 2."""
    return tuple(range(-(n_obs_steps - 1) * stride, 1, stride))


def _action_offsets(first_offset: int, n_pred_steps: int, stride: int) -> tuple[int, ...]:
    return tuple(range(first_offset, first_offset + n_pred_steps * stride, stride))


@dataclass(frozen=True)
class _Targets:
    """The column that a model predicts, from `first_offset` steps after the present one."""

    key: str
    first_offset: int
    layout: list[str] | None


def _choose_targets(
    episodes: Episodes,
    obs_keys: Sequence[str],
    settings: DatasetSettings,
    state_key: str | None,
    state_layout: list[str] | None,
) -> _Targets:
    action_offset = settings.action_offset or 0
    if not settings.future_states:
        if episodes.has("action"):
            _refuse_forgotten_actions(episodes)
            return _Targets("action", action_offset, settings.action_layout)
        candidates = possible_actions(episodes, obs_keys)
        if candidates:
            raise PfpError(
                f"{episodes.path} has no column 'action', but has {', '.join(candidates)}. "
                f"Say which holds the actions, as in dataset.columns.action={candidates[0]}. If none does, and the "
                "robot is to be sent its future states, set dataset.future_states=true."
            )
    if state_key is None:
        raise PfpError(f"{episodes.path} has no action column, and no state is observed whose future could stand in.")
    log.info("Without an action column, the targets are future values of %r.", state_key)
    return _Targets(state_key, action_offset + settings.subs_factor, settings.action_layout or state_layout)


def _refuse_forgotten_actions(episodes: Episodes) -> None:
    """Refuse commands beside `action` that are not all zero, unless the user has said what the actions are."""
    joined = episodes.metadata.get("joined", ())
    for name in episodes.metadata.get("further_actions", ()):
        if name in joined or "action" in joined or name not in episodes.columns:
            continue
        if any(episodes.read(name, episode).any() for episode in range(len(episodes))):
            raise PfpError(
                f"{episodes.path} also commands the robot through {name!r}. To predict both, set "
                f"dataset.columns.action=[action,{name}]. To leave it out, set dataset.columns.action=[action]."
            )


def _describe_observations(
    episodes: Episodes, obs_keys: Sequence[str], settings: DatasetSettings
) -> tuple[Observation, ...]:
    if not obs_keys or len(set(obs_keys)) < len(obs_keys):
        raise PfpError(f"obs_keys must name at least one column, and none twice, but is {list(obs_keys)}.")
    observations = tuple(_describe_observation(episodes, key, settings) for key in obs_keys)
    has_cloud = any(kind_of(observation).is_point_set for observation in observations)
    if (settings.crop_box or settings.use_pc_color) and not has_cloud:
        raise PfpError(f"dataset.crop_box and dataset.use_pc_color need a cloud, and none of {list(obs_keys)} is one.")
    return observations


def _describe_observation(episodes: Episodes, key: str, settings: DatasetSettings) -> Observation:
    return KINDS[require_kind(episodes, key).value].describe(episodes, key, settings)
