"""What both sources take from Diffusion Policy's code and from diffusers: denoisers and noise schedules."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pfp.importing.source_config import SourceConfig

# A pattern for the start of a source's tensor name, and what replaces it. None drops the tensor.
Rules = Mapping[str, str | Callable[[re.Match[str]], str] | None]

_EXIT_GROUPS = 8  # The source's last block ignores `n_groups`.
_FIRST_OR_SECOND = ("first", "second")


def renamed(tensors: Mapping[str, Tensor], rules: Rules, config: SourceConfig) -> dict[str, Tensor]:
    """Give each tensor pfp's name by the first rule that fits it. One that no rule fits is refused."""
    weights = {}
    for name, tensor in tensors.items():
        pattern = next((pattern for pattern in rules if re.match(pattern, name)), None)
        if pattern is None:
            config.refuse(f"pfp's network has no place for its tensor {name}")
        if (replacement := rules[pattern]) is not None:
            weights[re.sub(pattern, replacement, name, count=1)] = tensor
    return weights


def unet_settings(config: SourceConfig, section: str) -> dict[str, Any]:
    """Read the keywords of a `ConditionalUnet1D` under `section`."""
    config.require(f"{section}.cond_predict_scale", True, otherwise="its condition only shifts the features")
    return {
        "denoiser.widths": config.counts(f"{section}.down_dims"),
        "denoiser.kernel": config.count(f"{section}.kernel_size"),
        "denoiser.groups": config.require(f"{section}.n_groups", _EXIT_GROUPS, default=_EXIT_GROUPS),
        "denoiser.time_size": config.count(f"{section}.diffusion_step_embed_dim", 256),
    }


def unet_rules(module: str) -> Rules:
    block = rf"{module}\.(?:(down|up)_modules\.(\d+)|mid_modules)\.([01])\."
    return {
        rf"{module}\.diffusion_step_encoder\.": "denoiser.time.",
        rf"{module}\.down_modules\.(\d+)\.2\.conv\.": r"denoiser.shorten.\1.",
        rf"{module}\.up_modules\.(\d+)\.2\.conv\.": r"denoiser.lengthen.\1.",
        rf"{block}blocks\.([01])\.block\.": lambda found: f"{_unet_block(found)}.{_FIRST_OR_SECOND[int(found[4])]}.",
        rf"{block}cond_encoder\.": lambda found: f"{_unet_block(found)}.film.",
        rf"{block}residual_conv\.": lambda found: f"{_unet_block(found)}.skip.",
        rf"{module}\.final_conv\.0\.block\.": "denoiser.exit.0.",
        rf"{module}\.final_conv\.1\.": "denoiser.exit.1.",
    }


def _unet_block(found: re.Match[str]) -> str:
    direction, level, block = found.group(1, 2, 3)
    if direction == "down":
        stage = f"down.{int(level) - 1}" if int(level) else "entry"
    else:
        stage = f"up.{level}" if direction else "middle"
    return f"denoiser.{stage}.{_FIRST_OR_SECOND[int(block)]}"


def transformer_settings(config: SourceConfig, section: str) -> dict[str, Any]:
    """Read the keywords of a `TransformerForDiffusion` under `section`."""
    config.require(f"{section}.causal_attn", True, otherwise="each action reads the later frames")
    config.require(f"{section}.time_as_cond", True, default=True, otherwise="it has no decoder")
    config.require(f"{section}.n_cond_layers", 0, default=0, otherwise="a transformer encodes its condition")
    return {
        "denoiser.width": config.count(f"{section}.n_emb"),
        "denoiser.layers": config.count(f"{section}.n_layer"),
        "denoiser.heads": config.count(f"{section}.n_head"),
        "denoiser.dropout": config.get(f"{section}.p_drop_attn", 0.0),
    }


def transformer_rules(module: str) -> Rules:
    return {
        rf"{module}\.(memory_)?mask$": None,  # pfp builds the same ones.
        rf"{module}\.input_emb\.": "denoiser.actions.",
        rf"{module}\.pos_emb$": "denoiser.action_positions",
        rf"{module}\.cond_obs_emb\.": "denoiser.frames.",
        rf"{module}\.cond_pos_emb$": "denoiser.memory_positions",
        rf"{module}\.encoder\.": "denoiser.memory.",
        rf"{module}\.decoder\.": "denoiser.",
        rf"{module}\.ln_f\.": "denoiser.last.0.",
        rf"{module}\.head\.": "denoiser.last.1.",
    }


def with_pfps_condition(
    weights: Mapping[str, Tensor], order: Sequence[int], n_frames: int, config: SourceConfig
) -> dict[str, Tensor]:
    """Reorder the inputs of the denoiser's layers that read the condition, and drop its positions' batch axis.

    Args:
        order: For each of a frame's features in pfp, its place among the source's.
    """
    adapted = dict(weights)
    for name, tensor in weights.items():
        if name.endswith("_positions"):
            adapted[name] = tensor.squeeze(0)
        elif name.endswith((".film.1.weight", "denoiser.frames.weight")):
            frames = n_frames if ".film." in name else 1
            time_size = tensor.shape[-1] - frames * len(order)  # A U-Net's context begins with the time.
            if time_size < 0:
                config.refuse(f"its denoiser reads fewer than the {len(order)} features a frame that its config gives")
            places = [time_size + frame * len(order) + place for frame in range(frames) for place in order]
            adapted[name] = tensor[..., torch.tensor([*range(time_size), *places])]
    return adapted


def scheduler_settings(config: SourceConfig, section: str, steps: int | None) -> dict[str, Any]:
    """Read the keywords of diffusers' scheduler under `section`, which samples in so many `steps`, or else in all."""
    is_ddpm = config.require_class(section, ("DDPMScheduler", "DDIMScheduler")) == "DDPMScheduler"
    train_steps = config.count(f"{section}.num_train_timesteps")
    betas = config.require(f"{section}.beta_schedule", "squaredcos_cap_v2", "linear", "scaled_linear", default="linear")
    if betas != "squaredcos_cap_v2":
        config.require(f"{section}.beta_start", 0.0001, default=0.0001)
        config.require(f"{section}.beta_end", 0.02, default=0.02)
    usual_values = {
        "variance_type": "fixed_small",
        "timestep_spacing": "leading",
        "steps_offset": 0,
        "set_alpha_to_one": True,
        "rescale_betas_zero_snr": False,
        "thresholding": False,
        "clip_sample_range": 1.0,
        "trained_betas": None,
    }
    for key, usual in usual_values.items():
        config.require(f"{section}.{key}", usual, default=usual)
    if is_ddpm and steps not in (None, train_steps):
        config.refuse(f"it samples {steps} of {train_steps} DDPM steps, which releases of diffusers do differently")
    # Older releases of diffusers also step DDIM differently from a predicted sample.
    predictions = ("epsilon", "sample") if is_ddpm else ("epsilon",)
    return {
        "model.scheduler": "ddpm" if is_ddpm else "ddim",
        "model.steps": steps,
        "model.train_steps": train_steps,
        "model.betas": betas,
        "model.prediction": config.require(f"{section}.prediction_type", *predictions, default="epsilon"),
        "model.clip": config.require(f"{section}.clip_sample", True, False, default=True),
    }
