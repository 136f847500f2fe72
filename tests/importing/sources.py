"""The sources' policies as plain functions of tensors under the sources' names. They use nothing of pfp's.

A tensor is drawn at random when a function first asks for it, so a forward pass also makes the state dict to store.
"""

import math
import zlib
from itertools import pairwise

import torch
import torch.nn.functional as functional
import yaml
from omegaconf import OmegaConf
from scipy.spatial.transform import Rotation

WIDTHS = (16, 24, 32)
TIME_SIZE = 8
KERNEL = 3
UNET = {
    "diffusion_step_embed_dim": TIME_SIZE,
    "down_dims": list(WIDTHS),
    "kernel_size": KERNEL,
    "n_groups": 8,
    "cond_predict_scale": True,
}
TRANSFORMER = {"n_layer": 2, "n_head": 2, "n_emb": 16, "causal_attn": True, "n_cond_layers": 0, "p_drop_attn": 0.1}
LEVELS = 6
CENTRE = [0.4, 0.0, 1.4]


class StateDict(dict):
    def tensor(self, name, *shape):
        if name not in self:
            generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
            self[name] = torch.randn(shape, generator=generator) / math.sqrt(math.prod(shape[1:]))
        return self[name]

    def affine(self, name, *shape):
        return self.tensor(f"{name}.weight", *shape), self.tensor(f"{name}.bias", shape[0])

    def linear(self, name, x, size):
        return functional.linear(x, *self.affine(name, size, x.shape[-1]))

    def conv(self, name, x, size, kernel, stride=1):
        return functional.conv1d(x, *self.affine(name, size, x.shape[1], kernel), stride, kernel // 2)

    def layer_norm(self, name, x):
        return functional.layer_norm(x, x.shape[-1:], *self.affine(name, x.shape[-1]))


def sinusoids(time, size):
    phases = time * torch.exp(-math.log(10_000) * torch.arange(size // 2) / (size // 2 - 1))
    return torch.cat([phases.sin(), phases.cos()])


def unet(state, module, chunk, time, condition, output_size):
    embedded = state.linear(f"{module}.diffusion_step_encoder.1", sinusoids(time, TIME_SIZE), 4 * TIME_SIZE)
    embedded = state.linear(f"{module}.diffusion_step_encoder.3", functional.mish(embedded), TIME_SIZE)
    context = functional.mish(torch.cat([embedded.expand(len(chunk), -1), condition.flatten(1)], dim=1))

    def conv_block(name, x, size):
        x = state.conv(f"{name}.block.0", x, size, KERNEL)
        return functional.mish(functional.group_norm(x, 8, *state.affine(f"{name}.block.1", size)))

    def stage(name, x, size):
        for block in (f"{module}.{name}.0", f"{module}.{name}.1"):
            film = state.linear(f"{block}.cond_encoder.1", context, 2 * size).view(-1, 2, size, 1)
            modulated = film[:, 0] * conv_block(f"{block}.blocks.0", x, size) + film[:, 1]
            skip = x if x.shape[1] == size else state.conv(f"{block}.residual_conv", x, size, 1)
            x = conv_block(f"{block}.blocks.1", modulated, size) + skip
        return x

    x = chunk.mT
    skips = []
    for level, width in enumerate(WIDTHS):
        skips.append(x := stage(f"down_modules.{level}", x, width))
        if width != WIDTHS[-1]:
            x = state.conv(f"{module}.down_modules.{level}.2.conv", x, width, 3, stride=2)
    x = stage("mid_modules", x, WIDTHS[-1])
    for level, width in enumerate(WIDTHS[-2::-1]):
        x = stage(f"up_modules.{level}", torch.cat([x, skips.pop()], dim=1), width)
        x = functional.conv_transpose1d(x, *state.affine(f"{module}.up_modules.{level}.2.conv", width, width, 4), 2, 1)
    x = conv_block(f"{module}.final_conv.0", x, WIDTHS[0])
    return state.conv(f"{module}.final_conv.1", x, output_size, 1).mT


def transformer(state, module, chunk, time, condition, output_size):
    width = TRANSFORMER["n_emb"]
    steps = torch.arange(chunk.shape[1])
    tokens = torch.arange(1 + condition.shape[1])
    mask = state[f"{module}.mask"] = torch.where(steps[:, None] >= steps, 0, -math.inf)
    memory_mask = state[f"{module}.memory_mask"] = torch.where(steps[:, None] >= tokens - 1, 0, -math.inf)

    def attend(name, x, others, hidden):
        weights = state.tensor(f"{name}.in_proj_weight", 3 * width, width).chunk(3)
        biases = state.tensor(f"{name}.in_proj_bias", 3 * width).chunk(3)
        query, key, value = (
            functional.linear(*inputs).unflatten(2, (TRANSFORMER["n_head"], -1)).transpose(1, 2)
            for inputs in zip((x, others, others), weights, biases, strict=True)
        )
        attention = (query @ key.mT / math.sqrt(key.shape[-1]) + hidden).softmax(dim=-1)
        return state.linear(f"{name}.out_proj", (attention @ value).transpose(1, 2).flatten(2), width)

    frames = state.linear(f"{module}.cond_obs_emb", condition, width)
    memory = torch.cat([sinusoids(time, width).expand(len(chunk), 1, -1), frames], dim=1)
    memory = memory + state.tensor(f"{module}.cond_pos_emb", 1, len(tokens), width)
    memory = functional.mish(state.linear(f"{module}.encoder.0", memory, 4 * width))
    memory = state.linear(f"{module}.encoder.2", memory, width)
    x = state.linear(f"{module}.input_emb", chunk, width) + state.tensor(f"{module}.pos_emb", 1, len(steps), width)
    for index in range(TRANSFORMER["n_layer"]):
        layer = f"{module}.decoder.layers.{index}"
        normed = state.layer_norm(f"{layer}.norm1", x)
        x = x + attend(f"{layer}.self_attn", normed, normed, mask)
        x = x + attend(f"{layer}.multihead_attn", state.layer_norm(f"{layer}.norm2", x), memory, memory_mask)
        wide = functional.gelu(state.linear(f"{layer}.linear1", state.layer_norm(f"{layer}.norm3", x), 4 * width))
        x = x + state.linear(f"{layer}.linear2", wide, width)
    return state.linear(f"{module}.head", state.layer_norm(f"{module}.ln_f", x), output_size)


def visual_core(state, core, images):
    """robomimic's, with GroupNorm, and the ReLU that its observation encoder adds."""

    def conv_norm(conv, norm, x, size, kernel, stride=1):
        weight = state.tensor(f"{core}.nets.0.nets.{conv}.weight", size, x.shape[1], kernel, kernel)
        x = functional.conv2d(x, weight, stride=stride, padding=kernel // 2)
        return functional.group_norm(x, size // 16, *state.affine(f"{core}.nets.0.nets.{norm}", size))

    x = functional.max_pool2d(conv_norm("0", "1", images, 64, 7, 2).relu(), 3, 2, 1)
    for block, size in [(f"{4 + stage}.{block}", 64 * 2**stage) for stage in range(4) for block in range(2)]:
        stride = size // x.shape[1]
        skip = x if stride == 1 else conv_norm(f"{block}.downsample.0", f"{block}.downsample.1", x, size, 1, 2)
        x = conv_norm(f"{block}.conv1", f"{block}.bn1", x, size, 3, stride).relu()
        x = (conv_norm(f"{block}.conv2", f"{block}.bn2", x, size, 3) + skip).relu()

    attention = functional.conv2d(x, *state.affine(f"{core}.nets.1.nets", 32, 512, 1, 1)).flatten(2).softmax(dim=2)
    rows, columns = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in x.shape[2:]), indexing="ij")
    buffers = {"temperature": torch.ones(1), "pos_x": columns.reshape(1, -1), "pos_y": rows.reshape(1, -1)}
    state.update({f"{core}.nets.1.{name}": buffer for name, buffer in buffers.items()})
    for layer, second_name in {f"{core}.nets.0.": f"{core}.backbone.", f"{core}.nets.1.": f"{core}.pool."}.items():
        state.update({name.replace(layer, second_name): state[name] for name in state if name.startswith(layer)})
    keypoints = attention @ torch.stack([columns.flatten(), rows.flatten()], dim=1)
    return state.linear(f"{core}.nets.3", keypoints.flatten(1), 64).relu()


def signal_shares(levels):
    """The cosine schedule's cumulative alphas. The last entry, at index -1, is that of the clean chunk."""
    curve = [math.cos((level / levels + 0.008) / 1.008 * math.pi / 2) ** 2 for level in range(levels + 1)]
    alphas = torch.tensor([max(after / before, 0.001) for before, after in pairwise(curve)])
    return [*alphas.cumprod(0).tolist(), 1.0]


def scheduler_config(name, levels):
    return {
        "_target_": f"diffusers.schedulers.scheduling_{name.lower()}.{name}Scheduler",
        "num_train_timesteps": levels,
        "beta_start": 0.0001,
        "beta_end": 0.02,
        "beta_schedule": "squaredcos_cap_v2",
        "clip_sample": True,
        "prediction_type": "epsilon",
    }


# Diffusion Policy


def normalizer(state, key, low, high):
    low, high = (torch.as_tensor(end, dtype=torch.float32) for end in (low, high))
    scale = 2 / (high - low)
    values = {"scale": scale, "offset": -1 - scale * low, "input_stats.min": low, "input_stats.max": high}
    state.update({f"normalizer.params_dict.{key}.{name}": value for name, value in values.items()})


def diffusion_policy_actions(state, config, observations, noise):
    """Sample by DDPM from (B, levels, horizon, action) noise. Images are (B, T, 3, H, W) from 0 to 1."""
    policy = config["policy"]

    def scale_and_offset(key):
        return state[f"normalizer.params_dict.{key}.scale"], state[f"normalizer.params_dict.{key}.offset"]

    features = []
    for key in policy["shape_meta"]["obs"] if "shape_meta" in policy else ["obs"]:
        scale, offset = scale_and_offset(key)
        frames = observations[key] * scale + offset
        if frames.ndim == 5:
            margin = (frames.shape[-1] - policy["crop_shape"][0]) // 2
            crops = frames[..., margin:-margin, margin:-margin].flatten(0, 1)
            frames = visual_core(state, f"obs_encoder.obs_nets.{key}", crops).unflatten(0, frames.shape[:2])
        features.append(frames)
    network = unet if "Unet" in policy["_target_"] else transformer

    shares = signal_shares(LEVELS)
    x = noise[:, 0]
    for level in reversed(range(LEVELS)):
        share, next_share = (shares[index] for index in (level, level - 1))
        beta = 1 - share / next_share
        epsilon = network(state, "model", x, level, torch.cat(features, dim=2), x.shape[2])
        clean = ((x - math.sqrt(1 - share) * epsilon) / math.sqrt(share)).clamp(-1, 1)
        x = (math.sqrt(next_share) * beta * clean + math.sqrt(1 - beta) * (1 - next_share) * x) / (1 - share)
        if level:
            x = x + math.sqrt(beta * (1 - next_share) / (1 - share)) * noise[:, LEVELS - level]
    scale, offset = scale_and_offset("action")
    return ((x - offset) / scale)[:, policy["n_obs_steps"] - 1 :]


def diffusion_policy_config(class_name, task, **keywords):
    is_unet = "Unet" in class_name
    network = UNET if is_unet else TRANSFORMER
    policy = {
        "_target_": f"diffusion_policy.policy.module.{class_name}",
        "noise_scheduler": {**scheduler_config("DDPM", LEVELS), "variance_type": "fixed_small"},
        "horizon": "${horizon}",
        "n_obs_steps": 2,
        "n_action_steps": 4,
        "num_inference_steps": LEVELS,
        "obs_as_global_cond" if is_unet else "obs_as_cond": True,
        **keywords,
    }
    if "Image" in class_name:
        policy.update(network, obs_encoder_group_norm=True, eval_fixed_crop=True)
    else:
        policy.update(model=dict(network), oa_step_convention=True)
    return {"horizon": 8, "n_latency_steps": 0, "policy": policy, "task": task, "training": {"use_ema": True}}


def write_diffusion_policy(file, config, state, **other_content):
    averaged = {**state, "_dummy_variable": torch.empty(0), "mask_generator._dummy_variable": torch.empty(0)}
    raw = {name: tensor + 1 if name.startswith("model.") else tensor for name, tensor in averaged.items()}
    state_dicts = {"model": raw, "ema_model": averaged, "optimizer": {"state": {}, "param_groups": [{"lr": 1e-4}]}}
    content = {"cfg": OmegaConf.create(config), "state_dicts": state_dicts, "pickles": {"epoch": b"\x80\x04K\x00."}}
    torch.save({**content, **other_content}, file)
    return file


# PointFlowMatch


def pointnet(state, clouds):
    x = clouds.flatten(0, 1).mT
    for layer, size in enumerate((64, 128, 1024), start=1):
        x = state.conv(f"obs_encoder.backbone.0.conv{layer}", x.relu() if layer > 1 else x, size, 1)
        norm = f"obs_encoder.backbone.0.bn{layer}"
        state[f"{norm}.num_batches_tracked"] = torch.tensor(7)
        variance = state.setdefault(f"{norm}.running_var", torch.linspace(0.5, 2, size))
        x = functional.batch_norm(x, state.tensor(f"{norm}.running_mean", size), variance, *state.affine(norm, size))
    x = state.linear("obs_encoder.backbone.2", functional.mish(x.amax(dim=2)), 512)
    return state.linear("obs_encoder.backbone.4", functional.mish(x), 12).unflatten(0, clouds.shape[:2])


def rotations_of(poses):
    """Gram-Schmidt, by which the source's simulator reads a pose."""
    first = functional.normalize(poses[..., 3:6], dim=-1)
    third = functional.normalize(torch.linalg.cross(first, poses[..., 6:9]), dim=-1)
    matrices = torch.stack([first, torch.linalg.cross(third, first), third], dim=-1)
    return Rotation.from_matrix(matrices.flatten(0, 1).numpy())


def with_rotations(poses, rotations):
    axes = torch.from_numpy(rotations.as_matrix()).float().mT[:, :2].reshape(*poses.shape[:2], 6)
    return torch.cat([poses[..., :3], axes, poses[..., -1:]], dim=-1)


def pointflowmatch_actions(state, config, clouds, poses, noise):
    """Sample in the 50 steps of the source's evaluation, from (B, horizon, 10) noise."""
    origin = torch.tensor([*CENTRE, 0, 0, 0, 0, 0, 0, 0.5])
    condition = torch.cat([pointnet(state, clouds - origin[: clouds.shape[-1]]), poses - origin], dim=2)
    x = noise
    if "DDIM" in config["model"]["_target_"]:
        shares = signal_shares(100)
        for level in range(98, -1, -2):
            share, next_share = (shares[index] for index in (level, max(level - 2, -1)))
            epsilon = unet(state, "diffusion_net", x, level, condition, 10)
            clean = ((x - math.sqrt(1 - share) * epsilon) / math.sqrt(share)).clamp(-1, 1)
            x = math.sqrt(next_share) * clean + math.sqrt(1 - next_share) * epsilon
        return with_rotations(x + origin, rotations_of(x))

    on_so3 = "SO3" in config["model"]["_target_"]
    if on_so3:  # As pypose draws a rotation.
        turns = functional.normalize(x[..., 3:6], dim=-1) * x[..., 6:7]
        x = with_rotations(x, Rotation.from_rotvec(turns.flatten(0, 1).numpy()))
    sizes = torch.softmax(-4 * torch.arange(50) / 50, dim=0)
    for time, size in zip(sizes.cumsum(0) - sizes, sizes, strict=True):
        change = size * unet(state, "diffusion_net", x, 20 * time, condition, 7 if on_so3 else 10)
        if on_so3:
            turned = rotations_of(x) * Rotation.from_rotvec(change[..., 3:6].flatten(0, 1).numpy())
            x = with_rotations(x[..., [0, 1, 2, 9]] + change[..., [0, 1, 2, 6]], turned)
        else:
            x = x + change
    return with_rotations(x + origin, rotations_of(x))


def pointflowmatch_config(class_name, has_color=False):
    model = {
        "_target_": f"pfp.policy.module.{class_name}",
        "y_dim": 10,
        "n_obs_steps": 2,
        "n_pred_steps": 4,
        "num_k_infer": 10,
        "norm_pcd_center": CENTRE,
        "obs_encoder": {"_target_": "pfp.backbones.PointNetBackbone", "embed_dim": 12, "input_transform": False},
        "diffusion_net": {"_target_": "diffusion_policy.model.diffusion.conditional_unet1d.ConditionalUnet1D", **UNET},
    }
    if class_name == "DDIMPolicy":
        model.update(num_k_train=100, noise_scheduler_train=scheduler_config("DDIM", 100))
    else:
        model.update(flow_schedule="exp", exp_scale=4.0)
    return {"model": model, "dataset": {"subs_factor": 3, "n_points": 16, "use_pc_color": has_color}}


def write_pointflowmatch(folder, config, state):
    folder.mkdir()
    text = yaml.safe_dump(config).replace("exp_scale: 4.0", "exp_scale: 4e0")  # A number to OmegaConf alone.
    (folder / "config.yaml").write_text(text)
    raw = {name: tensor + 1 for name, tensor in state.items()}
    ema = {"ema_model": {"named_parameters_dict": raw}, "ema_weights_active": True}
    torch.save({"state": {"model": dict(state), "algorithms": [("EMA", ema)]}, "rng": []}, folder / "ep1500-rank0.pt")
    return folder / "ep1500-rank0.pt"
