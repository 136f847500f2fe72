"""The `dataset.*` keys of an evaluation: those that describe the new data are used, and the others refused."""

from dataclasses import fields, replace

from pfp.core.errors import PfpError
from pfp.core.spec import Observation, Spec
from pfp.data.earlier_training import require_same_depth_size
from pfp.data.episodes import Episodes
from pfp.data.kinds import kind_of
from pfp.data.kinds.depth import picture_size
from pfp.data.settings import DatasetSettings

_CHOOSING_KEYS = ("max_episodes", "episodes", "exclude_episodes", "failures", "filter_key", "valid_filter_key")
_READING_KEYS = ("columns", "mix_by_position", "flip_images", "allow_missing_chunks", "trust_meta", "cache")
_VALUE_KEYS = ("action_offset", "control_hz", "spikes", "find_impacts", "corrections")
_SENSOR_KEYS = ("kinds", "intrinsics", "extrinsics", "depth_scale")


def refuse_settled_keys(spec: Spec, typed: DatasetSettings) -> None:
    """Refuse the keys that ask for another model than the one that was trained."""
    defaults = DatasetSettings()
    usable = (*_CHOOSING_KEYS, *_READING_KEYS, *_VALUE_KEYS, *_SENSOR_KEYS)
    changed = [field.name for field in fields(typed) if getattr(typed, field.name) != getattr(defaults, field.name)]
    reasons = {name: "training has settled it" for name in changed if name not in usable}

    observed = {observation.key: observation for observation in spec.observations}
    for key, kind in typed.kinds.items():
        if key not in observed:
            reasons[f"kinds.{key}"] = f"the model does not observe {key!r}"
        elif kind != observed[key].kind and not (kind == "depth" and observed[key].depth_camera):
            reasons[f"kinds.{key}"] = f"the model takes {key!r} for {kind_of(observed[key]).noun}"
    for key in typed.intrinsics:
        if key not in observed or not observed[key].depth_camera:
            reasons[f"intrinsics.{key}"] = f"the model makes no cloud of {key!r}"
        elif key in typed.extrinsics and observed[key].is_in_camera_frame:
            reasons[f"extrinsics.{key}"] = "the model was trained on points in the camera's own frame"
    if reasons:
        lines = [f"dataset.{key} does not apply, because {reason}. Leave it out." for key, reason in reasons.items()]
        raise PfpError("\n".join(lines))


def with_typed_cameras(spec: Spec, episodes: Episodes, typed: DatasetSettings) -> Spec:
    """Give the spec the depth cameras of this data. What the user leaves out of one is as in training."""
    return replace(spec, observations=tuple(_with_camera(each, episodes, typed) for each in spec.observations))


def _with_camera(cloud: Observation, episodes: Episodes, typed: DatasetSettings) -> Observation:
    key = cloud.key
    trained = cloud.depth_camera
    if trained is None:
        return cloud
    if key not in typed.intrinsics:
        require_same_depth_size(key, picture_size(episodes.require(key).shape) or trained.size, trained)
        return cloud
    camera_keys = DatasetSettings(
        intrinsics=typed.intrinsics,
        depth_scale={key: trained.scale} | typed.depth_scale,
        extrinsics=({key: list(trained.pose)} if trained.pose else {}) | typed.extrinsics,
    )
    return replace(cloud, depth_camera=kind_of(cloud).describe(episodes, key, camera_keys).depth_camera)
