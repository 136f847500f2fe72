"""LeRobot's policies made small, a dataset for them, and the comparison of pfp's model with LeRobot's own."""

import json

import numpy as np
import pytest
import torch

import pfp
from pfp.core.config_keys import flatten

STATE = "observation.state"
CAMERA = "observation.images.top"
TASKS = ("Go left", "Go right")
LENGTH = 12
FPS = 10
NO_DOWNLOAD = {"pretrained_backbone_weights": None}
SMALL = {
    "act": {"chunk_size": 5, "dim_model": 32, "dim_feedforward": 32, "n_encoder_layers": 1, "n_vae_encoder_layers": 1},
    "diffusion": {"horizon": 8, "n_action_steps": 3, "down_dims": [16, 32], "num_inference_steps": 3},
    "vqbet": {"n_obs_steps": 2, "gpt_n_layer": 1, "n_vqvae_training_steps": 3, "crop_shape": [36, 36]},
    "smolvla": {"chunk_size": 5, "n_action_steps": 5, "num_vlm_layers": 2, "resize_imgs_with_padding": [64, 64]},
}


def recorded_by_lerobot(root, joints=("pan.pos", "lift.pos", "gripper.pos"), cameras=(CAMERA,), size=(40, 40)):
    from lerobot.datasets import LeRobotDataset

    vector = {"dtype": "float32", "shape": (len(joints),), "names": list(joints)}
    camera = {"dtype": "image", "shape": (*size, 3), "names": ["height", "width", "channels"]}
    features = {STATE: vector, **dict.fromkeys(cameras, camera), "action": vector}
    dataset = LeRobotDataset.create("test/arm", FPS, features, root=root, use_videos=False)
    generator = np.random.default_rng(0)
    for episode in range(4):
        poses = np.linspace(*generator.uniform(-30, 30, (2, len(joints))), LENGTH + 1, dtype=np.float32)
        for step in range(LENGTH):
            pictures = {name: generator.integers(0, 256, (*size, 3), np.uint8) for name in cameras}
            dataset.add_frame({STATE: poses[step], **pictures, "action": poses[step + 1], "task": TASKS[episode % 2]})
        dataset.save_episode()
    dataset.finalize()
    return root


def settings_of(policy, request):
    if policy == "smolvla":
        return {**SMALL[policy], "vlm_model_name": str(request.getfixturevalue("small_vlm")), "load_vlm_weights": True}
    return {**SMALL[policy], **NO_DOWNLOAD, **({"n_action_steps": 4} if policy == "act" else {})}


def as_keys(settings):
    flat = flatten({"model": {"settings": settings}})
    return [f"{key}={json.dumps(value)}" for key, value in flat.items()]


def keys_of(policy, request):
    words = as_keys(settings_of(policy, request))
    ignores_tasks = [] if policy == "smolvla" else ["dataset.ignore_instructions=true"]
    return ["model=lerobot", f"model.policy={policy}", *words, *ignores_tasks]


def train(folder, data, *keys, steps=5):
    place = [f"ckpt_dir={folder.parent}", f"run_name={folder.name}", f"data_path={data}", "task=real"]
    short = [f"max_duration={steps}ba", "save_interval=2ba", "validation.interval=2ba", "dataloader.batch_size=4"]
    return pfp.train([*place, *short, "precision=fp32", "validation.max_windows=4", *keys])


def export(run, out):
    from pfp.deploy.lerobot_folder import write_lerobot_folder

    write_lerobot_folder(pfp.load(run), out, None, True)
    return out


def in_lerobot(folder):
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors

    config = PreTrainedConfig.from_pretrained(folder)
    network = get_policy_class(config.type).from_pretrained(folder, strict=True)
    return network, *make_pre_post_processors(config, folder)


def lerobot_dataset(data, config=None):
    from lerobot.datasets import LeRobotDataset, LeRobotDatasetMetadata
    from lerobot.datasets.factory import resolve_delta_timestamps

    window = resolve_delta_timestamps(config, LeRobotDatasetMetadata("test/arm", data)) if config else None
    return LeRobotDataset("test/arm", data, delta_timestamps=window)


def saved_by_lerobot(folder, policy, settings, data):
    from lerobot.policies.factory import make_policy, make_policy_config, make_pre_post_processors

    settings = {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
    config = make_policy_config(policy, device="cpu", **settings)
    metadata = lerobot_dataset(data).meta
    network = make_policy(config, metadata)
    for name, buffer in network.named_buffers():
        if name.endswith("discretized"):
            buffer.fill_(True)
    for part in (network, *make_pre_post_processors(config, dataset_stats=metadata.stats)):
        part.save_pretrained(folder)
    return folder


def pfp_batch(model, data, steps):
    """The windows of the first episode at these steps, gathered here and not by pfp."""
    episodes = pfp.open_episodes(data)
    steps = np.array(steps)[:, None]
    spec = model.spec

    def read(column, offsets):
        return torch.from_numpy(episodes.read(column, 0)[np.clip(steps + offsets, 0, LENGTH - 1)])

    batch = {f"obs/{key}": read(key, spec.obs_offsets) for key in (STATE, CAMERA)}
    batch |= {"action": read("action", spec.action_offsets), "earlier_action": read("action", spec.obs_offsets)[:, :-1]}
    batch["recorded"] = torch.from_numpy(steps + spec.action_offsets < LENGTH)
    batch["earlier_recorded"] = torch.from_numpy(steps + spec.obs_offsets >= 0)[:, :-1]
    if spec.language:
        vector = model.preprocessor.language.vector_of(TASKS[0])
        batch["obs/instruction"] = torch.from_numpy(vector).expand(len(steps), 1, -1)
    return {**batch, "step": torch.from_numpy(steps[:, 0]), "key": torch.full((len(steps),), 7)}


def assert_same(model, folder, data, tolerance):
    network, preprocess, postprocess = in_lerobot(folder)
    frames = lerobot_dataset(data)
    features, _ = model.encode_batch(pfp_batch(model, data, [4]))
    noise = torch.ones(1, 1)
    actions = model.predict(features, noise)[0, : model.n_action_steps]

    def select(step):
        return postprocess(
            network.select_action(preprocess({key: frames[step][key] for key in (STATE, CAMERA, "task")}))
        )

    for step in range(5 - network.config.n_obs_steps, 4):
        select(step)
    network.drop_queued_actions()
    torch.manual_seed(noise.view(torch.int32).item())
    expected = torch.cat([select(4) for _ in range(model.n_action_steps)])
    assert network.count_queued_actions() == 0
    torch.testing.assert_close(actions, expected, atol=30 * tolerance, rtol=0)

    steps = [0, 4, LENGTH - 2]  # With padding before and after.
    windows = lerobot_dataset(data, network.config)
    torch.manual_seed(7)
    expected_loss, _ = network.train()(preprocess(torch.utils.data.default_collate([windows[step] for step in steps])))
    loss = model.train()(pfp_batch(model, data, steps))["actions"].mean()
    assert loss.item() == pytest.approx(expected_loss.item(), rel=tolerance)
