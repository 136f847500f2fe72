"""LeRobot's config classes, to and from the plain `model.settings` that pfp stores."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from pfp.core import local_paths
from pfp.core.errors import PfpError, require_choice, suggest

log = logging.getLogger(__name__)

# These say where a policy runs and is kept, or follow from the data. None allows a checkpoint's own code.
_SETTLED_BY_PFP = (
    *("type", "input_features", "output_features", "device", "use_amp", "use_peft", "trust_remote_code"),
    *("push_to_hub", "repo_id", "private", "tags", "license", "pretrained_path", "pretrained_revision"),
)
_CHUNK_LENGTHS = ("chunk_size", "horizon")
_NORMALIZATION = "normalization_mapping"
ENSEMBLE_DECAY = "temporal_ensemble_coeff"


def _config_class(policy: str) -> Any:
    import lerobot.policies.factory  # noqa: F401  # It registers the types.
    from lerobot.configs import PreTrainedConfig

    require_choice("model.policy", policy, sorted(set(PreTrainedConfig.get_known_choices()) - {"pfp"}))
    return PreTrainedConfig.get_choice_class(policy)


def config_of(policy: str, settings: Mapping[str, Any], features: Mapping[str, Any] | None = None) -> Any:
    """Build a policy's config on the CPU. `features` holds its `input_features` and `output_features`, as JSON."""
    import draccus

    config_class = _config_class(policy)
    known = [field.name for field in fields(config_class) if field.name not in _SETTLED_BY_PFP]
    for name, value in settings.items():
        if name in _SETTLED_BY_PFP:
            raise PfpError(f"model.settings.{name} is not yours to set: pfp's own keys and the data decide it.")
        if name not in known:
            raise PfpError(f"LeRobot's {policy} has no setting {name!r}. {suggest(str(name), known)}")
        if isinstance(value, str) and local_paths.is_stand_in(value):
            raise PfpError(f"This model's {name} was a local folder, which only its run names. Load it from the run.")
    try:
        return draccus.decode(config_class, {**settings, **(features or {}), "device": "cpu", "push_to_hub": False})
    except Exception as error:  # Each config raises what it likes, and draccus wraps some of it.
        key = ".".join(("model.settings", *map(str, getattr(error, "key_path", ()))))
        raise PfpError(f"LeRobot's {policy} refuses {key}: {error.__cause__ or error}") from error


def settings_of(config: Any) -> dict[str, Any]:
    import draccus

    return without_settled(draccus.encode(config))


def without_settled(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in config.items() if name not in _SETTLED_BY_PFP}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(inner) for name, inner in value.items()}
    return [_plain(inner) for inner in value] if isinstance(value, list | tuple) else value


def with_usual_normalization(policy: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the policy's modes for the kinds of feature that `settings` leave out. LeRobot would not normalise those."""
    from lerobot.configs import FeatureType, NormalizationMode

    chosen = settings.get(_NORMALIZATION)
    if not isinstance(chosen, Mapping):
        return dict(settings)
    for kind, mode in chosen.items():
        require_choice(f"A key of model.settings.{_NORMALIZATION}", kind, FeatureType.__members__)
        require_choice(f"model.settings.{_NORMALIZATION}.{kind}", mode, NormalizationMode.__members__)
    return {**settings, _NORMALIZATION: {**settings_of(config_of(policy, {})).get(_NORMALIZATION, {}), **chosen}}


def is_ensemble(config: Any) -> bool:
    return getattr(config, ENSEMBLE_DECAY, None) is not None


def with_chunks_executable(policy: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Execute no more actions than a chunk has. LeRobot would refuse a shorter chunk alone, or an ensemble alone."""
    if settings.get(ENSEMBLE_DECAY) is not None:
        return {**settings, "n_action_steps": 1}
    usual = config_of(policy, {})
    lengths = [settings[name] for name in _CHUNK_LENGTHS if isinstance(settings.get(name), int)]
    if not lengths or not hasattr(usual, "n_action_steps"):
        return dict(settings)
    executed = settings.get("n_action_steps", usual.n_action_steps)
    past_actions = settings.get("n_obs_steps", usual.n_obs_steps) - 1
    return {**settings, "n_action_steps": max(1, min(executed, lengths[0] - past_actions))}


@dataclass(frozen=True)
class Window:
    """A training sample, in pfp's terms.

    Attributes:
        has_time_axis: Whether a batch's observations have one.
        earlier_actions: How many of its actions lie before the newest frame.
        n_action_steps: How many actions LeRobot executes of each chunk. An ensemble has a share of them all.
    """

    n_obs_steps: int
    has_time_axis: bool
    earlier_actions: int
    n_pred_steps: int
    n_action_steps: int

    @classmethod
    def of(cls, config: Any) -> "Window":
        frames = list(config.observation_delta_indices or [0])
        actions = list(config.action_delta_indices or [0])
        is_history = frames == list(range(1 - len(frames), 1))
        is_chunk = actions[0] in (0, frames[0]) and actions == list(range(actions[0], actions[-1] + 1))
        if (
            config.reward_delta_indices or config.get_optimizer_preset().type == "multi_adam"
        ):  # An actor's and critics'.
            raise PfpError(f"LeRobot's {config.type} learns from rewards, which pfp cannot give it.")
        if not (is_history and is_chunk):
            raise PfpError(
                f"LeRobot's {config.type} trains on other steps than some past frames and a chunk "
                f"(frames at {frames!r:.60}, and actions at {actions!r:.60}). pfp cannot give it those."
            )
        for kind in ("image", "state"):
            if (steps := list(getattr(config, f"{kind}_observation_delta_indices", None) or frames)) != frames:
                raise PfpError(
                    f"LeRobot's {config.type} would read its {kind}s at the steps {steps!r:.60}, and its other inputs "
                    f"at {frames!r:.60}. pfp cannot give it those."
                )
        n_pred_steps = actions[-1] + 1
        executed = getattr(config, "action_chunk_size", None) or getattr(config, "n_action_steps", n_pred_steps)
        executed = n_pred_steps if is_ensemble(config) else executed
        has_time_axis = config.observation_delta_indices is not None
        return cls(len(frames), has_time_axis, -actions[0], n_pred_steps, min(executed, n_pred_steps))


def optimization_of(config: Any) -> dict[str, Any]:
    """Return a policy's preset, as the keys of `pfp train` that a description calls its `optimization`."""
    preset = config.get_optimizer_preset()
    classes = {"adam": "torch.optim.Adam", "adamw": "torch.optim.AdamW", "xvla-adamw": "torch.optim.AdamW"}
    if preset.type not in classes:
        log.warning(
            "pfp lacks the optimizer %r of LeRobot's %s, and takes AdamW at its rate.", preset.type, config.type
        )
    arguments = {name: _plain(getattr(preset, name, None)) for name in ("lr", "weight_decay", "betas", "eps")}
    return {
        "optimizer": {"_target_": classes.get(preset.type, classes["adamw"]), **arguments},
        "lr_scheduler": {"name": "model", "num_warmup_steps": 100},
        "grad_clip_norm": preset.grad_clip_norm or None,
        "use_ema": False,
    }
