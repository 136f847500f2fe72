"""PointFlowMatch's checkpoints: Composer's, each in a folder with the run's `config.yaml`."""

import math
from pathlib import Path
from typing import Any, cast

import torch
import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.spec import Observation, Spec
from pfp.geometry.poses import POSE_LAYOUT
from pfp.importing import networks
from pfp.importing.imported import Imported, Scaling
from pfp.importing.pickles import as_tensors, entry_of, load_checkpoint
from pfp.importing.source_config import SourceConfig

_PRESET_OF_POLICY = {"FMPolicy": "flow_paper", "FMSO3Policy": "flow_so3_paper", "DDIMPolicy": "ddim_paper"}
_STATE_KEY = "robot_state"
_CLOUD_KEY = "pcd_xyz"
_POSE_SIZE = 10
_EVALUATION_STEPS = 50  # The source's evaluation sets these, whatever its training validated with.
_REACH = 1.0  # m from the workspace's centre. A checkpoint holds no ranges.
_POINTNET_RULES: networks.Rules = {
    r"obs_encoder\.backbone\.0\.conv(\d)\.": lambda found: f"backbone.nets.0.each_point.{3 * int(found[1]) - 3}.",
    r"obs_encoder\.backbone\.0\.bn(\d)\.": lambda found: f"backbone.nets.0.each_point.{3 * int(found[1]) - 2}.",
    r"obs_encoder\.backbone\.([24])\.": lambda found: f"backbone.nets.0.head.{int(found[1]) - 1}.",
}


def convert(file: Path) -> Imported:
    content = load_checkpoint(file)
    state_dict = entry_of(content, "state", "model")
    if not isinstance(state_dict, dict):
        raise PfpError(f"{file} is no Composer checkpoint, as PointFlowMatch's are. Is source= right?")
    config = _config_beside(file)
    policy = config.require_class("model", _PRESET_OF_POLICY)
    config.require_class("model.obs_encoder", ["PointNetBackbone"])
    config.require_class("model.diffusion_net", ["ConditionalUnet1D"])
    config.require("model.obs_encoder.input_transform", False, otherwise="a network turns the cloud first")
    config.require("model.obs_encoder.use_group_norm", False, default=False)
    embedding_size = config.count("model.obs_encoder.embed_dim")
    settings = {
        **_sampler_settings(config, policy),
        **networks.unet_settings(config, "model.diffusion_net"),
        "backbone.head": [512, embedding_size],
        "model.train_on_padding": True,
        "n_action_steps": 1,
    }
    spec = _spec(config)

    rules = {**_POINTNET_RULES, **networks.unet_rules("diffusion_net")}
    weights = networks.renamed(as_tensors(state_dict, file), rules, config)
    weights = {name: tensor.squeeze(2) if _is_pointwise(name, tensor) else tensor for name, tensor in weights.items()}
    state_first = [*range(embedding_size, embedding_size + _POSE_SIZE), *range(embedding_size)]

    centre = _workspace_centre(config)
    pose = Scaling(torch.cat([centre, torch.zeros(6), torch.tensor([0.5])]), torch.ones(_POSE_SIZE))
    pose_reach = torch.tensor([_REACH] * 3 + [1.0] * 6 + [0.5])
    colors = torch.ones(spec.sensors[0].shape[1] - 3)
    return Imported(
        options=("task=real", f"model={_PRESET_OF_POLICY[policy]}", "backbone=pointnet_paper", "denoiser=unet_paper"),
        settings=settings,
        spec=spec,
        weights=networks.with_pfps_condition(weights, state_first, len(spec.obs_offsets), config),
        vectors=pose,
        actions=pose,
        cloud=Scaling(centre, torch.ones(3)),
        ranges={
            _STATE_KEY: (pose.mean - pose_reach, pose.mean + pose_reach),
            _CLOUD_KEY: (torch.cat([centre - _REACH, 0 * colors]), torch.cat([centre + _REACH, colors])),
        },
        is_averaged=_holds_averages(content),
    )


def _config_beside(file: Path) -> SourceConfig:
    config_file = file.parent / "config.yaml"
    if not config_file.is_file():
        raise PfpError(f"There is no config.yaml beside {file}. Keep the two together, as they were released.")
    try:
        with config_file.open("rb") as stream:  # As the source does, for which 1e-4 is a number.
            return SourceConfig(cast(dict, OmegaConf.to_container(OmegaConf.load(stream), resolve=False)), file)
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise PfpError(f"{config_file} is not plain YAML: {error}") from error


def _sampler_settings(config: SourceConfig, policy: str) -> dict[str, Any]:
    if policy == "DDIMPolicy":
        steps = min(_EVALUATION_STEPS, config.count("model.num_k_train"))
        return networks.scheduler_settings(config, "model.noise_scheduler_train", steps)

    usual_noise = "uniform" if policy == "FMSO3Policy" else "gaussian"
    config.require("model.noise_type", usual_noise, default=usual_noise)
    config.require("model.noise_scale", 1.0, default=1.0)
    config.require("model.time_conditioning", True, default=True)
    config.require("model.pos_emb_scale", 20, default=20)
    schedule = config.require("model.flow_schedule", "linear", "cosine", "exp", default="linear")
    if schedule == "exp":
        config.require("model.exp_scale", 4.0)
    return {"model.steps": _EVALUATION_STEPS, "model.schedule": schedule}


def _spec(config: SourceConfig) -> Spec:
    config.require("model.y_dim", _POSE_SIZE)
    has_color = config.require("dataset.use_pc_color", True, False, default=False)
    cloud = Observation(
        _CLOUD_KEY,
        "cloud",
        (config.count("dataset.n_points"), 6 if has_color else 3),
        color_key="pcd_color" if has_color else None,
        color_scale=255.0 if has_color else None,
        sampler="random",
    )
    stride = config.count("dataset.subs_factor", 1)
    pose = Layout.parse(POSE_LAYOUT)
    return Spec(
        observations=(Observation(_STATE_KEY, "vector", (_POSE_SIZE,)), cloud),
        action_key=_STATE_KEY,
        action_size=_POSE_SIZE,
        obs_offsets=tuple(range((1 - config.count("model.n_obs_steps")) * stride, 1, stride)),
        action_offsets=tuple(range(stride, (1 + config.count("model.n_pred_steps")) * stride, stride)),
        stride=stride,
        state_key=_STATE_KEY,
        state_layout=pose,
        action_layout=pose,
    )


def _workspace_centre(config: SourceConfig) -> torch.Tensor:
    centre = config.get("model.norm_pcd_center")
    if not (isinstance(centre, list) and len(centre) == 3 and all(map(_is_finite, centre))):
        config.refuse(f"its model.norm_pcd_center is {centre!r}, and not an x, y and z")
    return torch.tensor(centre, dtype=torch.float32)


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_pointwise(name: str, tensor: torch.Tensor) -> bool:
    """The source's convolutions over one point are linear layers here."""
    return ".each_point." in name and tensor.ndim == 3


def _holds_averages(content: Any) -> bool:
    """Composer's EMA swaps its averages into the model before a checkpoint. The source loads the model either way."""
    algorithms = entry_of(content, "state", "algorithms")
    if isinstance(algorithms, list):
        algorithms = {pair[0]: pair[1] for pair in algorithms if isinstance(pair, tuple | list) and len(pair) == 2}
    return entry_of(algorithms, "EMA", "ema_weights_active") is True
