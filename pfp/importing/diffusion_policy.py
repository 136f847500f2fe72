"""Diffusion Policy's checkpoints: a workspace's config and its state dicts, in one file that dill has pickled."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from pfp.core.errors import PfpError
from pfp.importing import diffusion_policy_inputs as inputs
from pfp.importing import networks
from pfp.importing.imported import Imported
from pfp.importing.pickles import as_tensors, entry_of, load_checkpoint, plain_config
from pfp.importing.source_config import SourceConfig

_POLICIES = (
    "DiffusionUnetLowdimPolicy",
    "DiffusionUnetHybridImagePolicy",
    "DiffusionTransformerLowdimPolicy",
    "DiffusionTransformerHybridImagePolicy",
)


def convert(file: Path) -> Imported:
    config, tensors = _read(file)
    policy = config.require_class("policy", _POLICIES)
    has_images = "Image" in policy
    is_unet = "Unet" in policy
    _require_chunk_from_the_oldest_frame(config, is_unet, has_images)

    statistics = inputs.Statistics(tensors, config)
    observed = inputs.with_images(config, statistics) if has_images else inputs.of_vectors(config, statistics)
    section = "policy" if has_images else "policy.model"
    steps = config.count("policy.num_inference_steps") if config.get("policy.num_inference_steps", None) else None
    settings: dict[str, Any] = {
        **networks.scheduler_settings(config, "policy.noise_scheduler", steps),
        **(networks.unet_settings if is_unet else networks.transformer_settings)(config, section),
        **observed.settings,
        "model.every_frame": True,
        "model.train_on_padding": True,
        "n_action_steps": config.count("policy.n_action_steps"),
    }

    rules = {
        r"(.*\.)?_dummy_variable$|normalizer\.": None,
        **observed.rules,
        **(networks.unet_rules if is_unet else networks.transformer_rules)("model"),
    }
    weights = networks.renamed(tensors, rules, config)
    return Imported(
        options=(
            f"task={observed.task}",
            "model=ddpm_paper",
            f"backbone={'resnet18_paper' if has_images else 'state'}",
            f"denoiser={'unet_paper' if is_unet else 'transformer_paper'}",
        ),
        settings=settings,
        spec=observed.spec,
        weights=networks.with_pfps_condition(weights, observed.order, len(observed.spec.obs_offsets), config),
        vectors=observed.vectors,
        actions=statistics.scaling("action", observed.spec.action_size),
        ranges={**observed.ranges, "action": statistics.range("action", observed.spec.action_size)},
        is_averaged=_uses_ema(config),
    )


def _read(file: Path) -> tuple[SourceConfig, Mapping[str, Tensor]]:
    """Return the config, and the weights that the source's evaluation takes."""
    content = load_checkpoint(file)
    try:
        stored_config = plain_config(entry_of(content, "cfg"))
    except RecursionError as error:
        raise PfpError(f"{file} is damaged: its config contains itself.") from error
    if not isinstance(stored_config, dict):
        raise PfpError(f"{file} holds no cfg, as Diffusion Policy's checkpoints do. Is source= right?")
    config = SourceConfig(stored_config, file)
    name = "ema_model" if _uses_ema(config) else "model"
    state_dict = entry_of(content, "state_dicts", name)
    if not isinstance(state_dict, dict):
        config.refuse(f"it holds no state dict of the {name}")
    return config, as_tensors(state_dict, file)


def _uses_ema(config: SourceConfig) -> bool:
    return config.require("training.use_ema", True, False, default=False)


def _require_chunk_from_the_oldest_frame(config: SourceConfig, is_unet: bool, has_images: bool) -> None:
    """The chunk must hold only actions, from the oldest frame on, and be executed from the newest frame on."""
    config.require(
        f"policy.{'obs_as_global_cond' if is_unet else 'obs_as_cond'}",
        True,
        default=has_images,
        otherwise="the observations are inpainted, or given step by step",
    )
    config.require("policy.pred_action_steps_only", False, default=False)
    config.require("n_latency_steps", 0, default=0)
    if is_unet and not has_images:
        config.require("policy.oa_step_convention", True, default=False, otherwise="it acts one step late")
