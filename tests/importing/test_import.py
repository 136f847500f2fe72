"""`pfp import`, on files in the sources' layouts. No released checkpoint is among them."""

import math
import os
import warnings
from functools import reduce

import numpy as np
import pytest
import torch

import pfp
from pfp.importing.pickles import as_tensors, load_checkpoint
from tests import datasets
from tests.commands import command, results
from tests.importing import sources

KEYPOINTS = torch.tensor(
    [
        *([9.27, 90.04], [-60.98, -1.19], [60.91, -1.39], [-0.27, 25.54], [-14.06, 122.82]),
        *([39.0, 32.86], [-39.97, 32.73], [-16.82, 62.86], [23.54, -1.7]),
    ]
)
KEYPOINT_TASK = {"env_runner": {"_target_": "runner.PushTKeypointsRunner", "max_steps": 300, "legacy_test": True}}
BRIEF_TRAINING = ["max_duration=1ba", "dataloader.batch_size=4", "optimizer.lr=1e-9", "device=cpu", "run_name=tuned"]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def run_import(capsys, source, file):
    return command(capsys, "import", f"source={source}", f"path={file}", f"out={file.parent}/bundle")


def imported(capsys, source, file):
    outcome = run_import(capsys, source, file)
    assert outcome.code == 0, outcome.err
    return pfp.load(file.parent / "bundle")


@torch.no_grad()
def assert_same_actions(model, frames, noise, expected, tolerance):
    assert (expected[0] - expected[1]).abs().max() > 20 * tolerance
    torch.testing.assert_close(model.predict(model.encode(frames), noise), expected, atol=tolerance, rtol=0)


def keypoint_policy(class_name="DiffusionUnetLowdimPolicy"):
    """Return a config and a state dict, and Push-T's states with noise and the source's actions for them."""
    config = sources.diffusion_policy_config(class_name, KEYPOINT_TASK, obs_dim=20, action_dim=2)
    state = sources.StateDict()
    sources.normalizer(state, "obs", torch.linspace(-20, 20, 20), torch.linspace(480, 530, 20))
    sources.normalizer(state, "action", [12, 25], [511, 500])
    states = torch.rand(2, 2, 5) * torch.tensor([500, 500, 400, 400, math.tau])
    block = torch.view_as_complex(KEYPOINTS) * torch.exp(1j * states[..., 4:])
    keypoints = torch.view_as_real(block) + states[..., None, 2:4]
    noise = torch.randn(2, sources.LEVELS, 8, 2)
    observed = {"obs": torch.cat([keypoints.flatten(2), states[..., :2]], dim=2)}
    return config, state, states, noise, sources.diffusion_policy_actions(state, config, observed, noise)


def cloud_policy(class_name="FMPolicy", has_color=False):
    config = sources.pointflowmatch_config(class_name, has_color)
    state = sources.StateDict()
    poses = torch.from_numpy(datasets.arm_episodes()[0]["robot_state"][:4]).view(2, 2, 10)
    clouds = torch.rand(2, 2, 16, 6 if has_color else 3)
    noise = torch.randn(2, 4, 10)
    expected = sources.pointflowmatch_actions(state, config, clouds, poses, noise)
    return config, state, {"robot_state": poses, "pcd_xyz": clouds}, noise, expected


@pytest.mark.parametrize("class_name", ["DiffusionUnetLowdimPolicy", "DiffusionTransformerLowdimPolicy"])
def test_a_keypoint_policy_gives_the_sources_actions(class_name, capsys, tmp_path):
    config, state, states, noise, expected = keypoint_policy(class_name)
    model = imported(capsys, "diffusion_policy", sources.write_diffusion_policy(tmp_path / "a=1.ckpt", config, state))
    assert_same_actions(model, {"state": states}, noise, expected, tolerance=0.1)  # px
    assert (model.n_action_steps, model.description["weights"]) == (4, "ema")


def image_policy():
    columns = {"image": {"shape": [3, 48, 48], "type": "rgb"}, "agent_pos": {"shape": [2], "type": "low_dim"}}
    config = sources.diffusion_policy_config(
        "DiffusionUnetHybridImagePolicy",
        {"env_runner": {"_target_": "runner.PushTImageRunner", "max_steps": 5}},
        shape_meta={"obs": columns, "action": {"shape": [2]}},
        crop_shape=[40, 40],
    )
    state = sources.StateDict()
    sources.normalizer(state, "image", [0], [1])
    sources.normalizer(state, "agent_pos", [13, 32], [496, 510])
    sources.normalizer(state, "action", [12, 25], [511, 500])
    frames = {"img": torch.randint(256, (2, 2, 48, 48, 3), dtype=torch.uint8), "agent_pos": 500 * torch.rand(2, 2, 2)}
    noise = torch.randn(2, sources.LEVELS, 8, 2)
    observed = {"image": frames["img"].movedim(-1, 2) / 255, "agent_pos": frames["agent_pos"]}
    return config, state, frames, noise, sources.diffusion_policy_actions(state, config, observed, noise)


def test_an_image_policy_gives_the_sources_actions_and_plays_pusht(capsys, tmp_path):
    config, state, frames, noise, expected = image_policy()
    model = imported(capsys, "diffusion_policy", sources.write_diffusion_policy(tmp_path / "a.ckpt", config, state))
    assert_same_actions(model, frames, noise, expected, tolerance=0.05)
    one_episode = ["rollout.episodes=1", "rollout.videos=0", "rollout.in_process=true", f"out={tmp_path}/eval"]
    assert pfp.evaluate(tmp_path / "bundle", one_episode)["episodes"][0]["steps"] == 5
    assert results(tmp_path / "eval")["task"]["legacy_start"] is False


def test_a_robomimic_policy_reads_its_columns_by_name_and_has_no_simulator(capsys, tmp_path):
    sizes = {"object": 10, "robot0_eef_pos": 3, "robot0_eef_quat": 4, "robot0_gripper_qpos": 2}
    config = sources.diffusion_policy_config("DiffusionUnetLowdimPolicy", {"obs_keys": [*sizes]}, obs_dim=19)
    config["policy"]["action_dim"] = 10
    config["training"]["use_ema"] = False
    state = sources.StateDict()
    sources.normalizer(state, "obs", -torch.rand(19), 1 + torch.rand(19))
    sources.normalizer(state, "action", -torch.rand(10), 1 + torch.rand(10))
    frames = {key: torch.rand(2, 2, size) for key, size in sizes.items()}
    observed = {"obs": torch.cat([*frames.values()], dim=2)}
    noise = torch.randn(2, sources.LEVELS, 8, 10)
    expected = sources.diffusion_policy_actions(state, config, observed, noise)

    file = sources.write_diffusion_policy(tmp_path / "a.ckpt", config, state, state_dicts={"model": dict(state)})
    assert_same_actions(imported(capsys, "diffusion_policy", file), frames, noise, expected, tolerance=1e-3)
    with pytest.raises(pfp.PfpError, match="no simulator"):
        pfp.evaluate(tmp_path / "bundle")


@pytest.mark.parametrize(
    ("class_name", "has_color"), [("FMPolicy", True), ("FMSO3Policy", False), ("DDIMPolicy", False)]
)
def test_a_cloud_policy_gives_the_sources_poses(class_name, has_color, capsys, tmp_path):
    config, state, frames, noise, expected = cloud_policy(class_name, has_color)
    model = imported(capsys, "pointflowmatch", sources.write_pointflowmatch(tmp_path / "run", config, state))
    assert_same_actions(model, frames, noise.view(2, *model.noise_shape), expected, tolerance=1e-3)
    assert (model.spec.obs_offsets, model.spec.action_offsets) == ((-3, 0), (3, 6, 9, 12))
    assert model.description["weights"] == "ema"


def assert_fine_tuning_starts_from(model, tmp_path, *keys):
    run = pfp.train([f"load_path={tmp_path}/bundle", f"ckpt_dir={tmp_path}", *BRIEF_TRAINING, *keys])
    torch.testing.assert_close(pfp.load(run).denoiser.state_dict(), model.denoiser.state_dict())


def test_the_keypoint_policy_passes_the_guard_and_is_fine_tuned(capsys, tmp_path, pusht_data):
    config, state, states, *_ = keypoint_policy()
    model = imported(capsys, "diffusion_policy", sources.write_diffusion_policy(tmp_path / "a.ckpt", config, state))
    with warnings.catch_warnings(action="error"):
        assert pfp.Controller(model).act({"state": states[0, 0].numpy()}).shape == (2,)
    assert_fine_tuning_starts_from(model, tmp_path, "task=pusht", f"data_path={pusht_data}", "rollout.episodes=0")


def test_the_cloud_policy_passes_the_guard_is_compared_with_data_and_is_fine_tuned(capsys, tmp_path):
    config, state, *_ = cloud_policy()
    model = imported(capsys, "pointflowmatch", sources.write_pointflowmatch(tmp_path / "run", config, state))
    episodes = datasets.arm_episodes(3)
    for episode in episodes:  # Onto RLBench's table.
        episode["robot_state"][:, 2] += 0.8
        episode["pcd_xyz"][..., 2] += 0.8
    with warnings.catch_warnings(action="error"):
        assert pfp.Controller(model).act({key: steps[0] for key, steps in episodes[0].items()}).shape == (10,)
    with pytest.raises(pfp.PfpError, match="millimetres"):
        pfp.Controller(model).act(
            {"robot_state": episodes[0]["robot_state"][0], "pcd_xyz": 1000 * np.random.rand(40, 3)}
        )

    data = f"data_path={datasets.write(tmp_path / 'demos.zarr', episodes)}"
    quick = ["model.steps=1", "dataset.max_episodes=1", f"out={tmp_path}/eval"]
    assert "position" in str(pfp.evaluate(tmp_path / "run/bundle", [data, *quick]))
    assert_fine_tuning_starts_from(model, tmp_path / "run", "task=real", data, "model.steps=1")


def test_bfloat16_tensors_are_read_exactly(tmp_path):
    tensor = torch.randn(3, 4).bfloat16()[1:].T
    torch.save({"weight": tensor}, tmp_path / "a.ckpt")
    assert torch.equal(as_tensors(load_checkpoint(tmp_path / "a.ckpt"), tmp_path)["weight"], tensor.float())


class Payload:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_nothing_in_the_file_is_run_and_nothing_is_overwritten(capsys, tmp_path):
    config, state, *_ = keypoint_policy()
    config["name"] = f'${{eval:\'open("{tmp_path}/ran", "w")\'}}'
    file = sources.write_diffusion_policy(tmp_path / "a.ckpt", config, state, pickles=Payload(tmp_path / "ran"))
    imported(capsys, "diffusion_policy", file)
    assert not (tmp_path / "ran").exists()

    (tmp_path / "bundle/model.json").write_text("edited")
    again = run_import(capsys, "diffusion_policy", file)
    assert again.code == 2 and "nothing is overwritten" in again.err
    assert (tmp_path / "bundle/model.json").read_text() == "edited"


def assert_refused(capsys, source, file, cause):
    outcome = run_import(capsys, source, file)
    assert outcome.code == 2 and cause in outcome.err, outcome.err
    assert not (file.parent / "bundle").exists()


def set_key(config, key, value):
    *sections, name = key.split(".")
    reduce(dict.__getitem__, sections, config)[name] = value


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("policy._target_", "a.IbcDfoLowdimPolicy", "its policy is IbcDfoLowdimPolicy"),
        ("policy.obs_as_global_cond", False, "inpainted"),
        ("policy.oa_step_convention", False, "one step late"),
        ("policy.model.n_groups", 4, "policy.model.n_groups is 4"),
        ("policy.model.down_dims", [16, 24, 40], "has shape"),
        ("policy.num_inference_steps", 3, "3 of 6 DDPM steps"),
        ("policy.noise_scheduler.variance_type", "fixed_large", "'fixed_large'"),
        ("policy.n_action_steps", "${eval:'4+0'}", "pfp evaluates none"),
        ("policy.horizon", "long", "no whole number"),
    ],
)
def test_a_diffusion_policy_without_an_equal_is_refused(key, value, cause, capsys, tmp_path):
    config, state, *_ = keypoint_policy()
    set_key(config, key, value)
    assert_refused(
        capsys, "diffusion_policy", sources.write_diffusion_policy(tmp_path / "a.ckpt", config, state), cause
    )


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("model._target_", "a.FMSE3Policy", "its model is FMSE3Policy"),
        ("model.obs_encoder.input_transform", True, "turns the cloud first"),
        ("model.exp_scale", 2.0, "model.exp_scale is 2.0"),
        ("model.norm_pcd_center", [0, 0, math.nan], "not an x, y and z"),
        ("model.noise_type", "trajectory", "'trajectory'"),
    ],
)
def test_a_pointflowmatch_without_an_equal_is_refused(key, value, cause, capsys, tmp_path):
    config = sources.pointflowmatch_config("FMPolicy")
    set_key(config, key, value)
    assert_refused(capsys, "pointflowmatch", sources.write_pointflowmatch(tmp_path / "run", config, {}), cause)


def test_a_wrong_or_damaged_file_is_refused(capsys, tmp_path):
    config, state, *_ = keypoint_policy()
    file = tmp_path / "a.ckpt"
    assert_refused(capsys, "diffusion_policy", file, "There is no checkpoint")
    sources.write_diffusion_policy(file, config, {**state, "model.local_cond_encoder.0.bias": torch.ones(1)})
    assert_refused(capsys, "diffusion_policy", file, "no place for its tensor model.local_cond_encoder.0.bias")
    assert_refused(capsys, "pointflowmatch", file, "Is source= right?")
    sources.write_diffusion_policy(file, config, {**state, "model.final_conv.1.bias": torch.full((2,), math.nan)})
    assert_refused(capsys, "diffusion_policy", file, "holds NaN")
    sources.write_diffusion_policy(file, config, {**state, "model.final_conv.1.bias": torch.full((2,), math.inf)})
    assert_refused(capsys, "diffusion_policy", file, "NaN or infinity")

    content = sources.write_diffusion_policy(file, config, state).read_bytes()
    weights = state["model.final_conv.1.weight"].numpy().tobytes()
    file.write_bytes(content.replace(weights, bytes(len(weights))))
    assert_refused(capsys, "diffusion_policy", file, "bad checksum")
    file.write_bytes(content[: len(content) // 2])
    assert_refused(capsys, "diffusion_policy", file, "cut off")

    file = sources.write_pointflowmatch(tmp_path / "run", sources.pointflowmatch_config("FMPolicy"), {})
    assert_refused(capsys, "pointflowmatch", file.parent, str(file))
    (file.parent / "config.yaml").unlink()
    assert_refused(capsys, "pointflowmatch", file, "no config.yaml beside")
