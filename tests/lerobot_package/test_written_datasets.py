"""LeRobot opens the datasets that pfp writes, and trains on them."""

import numpy as np
import pytest
import torch

import pfp
from tests.commands import execute
from tests.data.writing.lerobot.sources import (
    ATTRIBUTES,
    JOINTS,
    LENGTHS,
    convert,
    steps_of,
    use_tiny_files,
    usual_columns,
    write_source,
)
from tests.deploy.robot.world import World
from tests.recordings import numbers_on

pytestmark = pytest.mark.lerobot
CAMERA = "observation.images.img"


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    import datasets
    from huggingface_hub import constants

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hf")


def opened(root, **options):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    return LeRobotDataset("lab/cubes", root=root, **options)


def as_bytes(images):
    return (images.movedim(-3, -1) * 255).round().to(torch.uint8).numpy()


@pytest.mark.parametrize(
    ("fps", "video_megabytes", "keys"), [(10, 200, []), (29.97, 200, []), (30, 1e-9, []), (10, 200, ["video=false"])]
)
def test_lerobot_reads_equal_values_and_aligned_frames(tmp_path, capsys, monkeypatch, fps, video_megabytes, keys):
    use_tiny_files(monkeypatch)
    monkeypatch.setattr("pfp.data.writing.lerobot.files.VIDEO_MEGABYTES", video_megabytes)
    convert(capsys, write_source(tmp_path / "demos.zarr", control_hz=fps), tmp_path / "out", *keys)
    dataset = opened(tmp_path / "out", delta_timestamps={CAMERA: [-1 / fps, 0], "action": [0, 1 / fps]})
    assert (len(dataset), dataset.num_episodes, dataset.fps) == (sum(LENGTHS), len(LENGTHS), fps)
    assert dataset.meta.names["observation.state"] == dataset.meta.names["action"] == JOINTS
    assert dataset.features["intervention"] == {"dtype": "bool", "shape": (1,), "names": None}
    assert dataset.meta.filter_episodes(lambda episode: episode["success"]) == [0, 2]

    for episode, attributes in enumerate(ATTRIBUTES):
        steps = steps_of(episode)
        columns = usual_columns(steps)
        for position, step in enumerate(steps.tolist()):
            item = dataset[step]
            assert numbers_on(as_bytes(item[CAMERA])) == [max(step - 1, steps[0]), step]
            assert np.abs(as_bytes(item[CAMERA][1]) - columns["img"][position].astype(int)).mean() <= (0 if keys else 2)
            assert item["action"][:, 0].tolist() == [step, min(step + 1, steps[-1])]
            np.testing.assert_array_equal(item["observation.state"], columns["state"][position])
            for name in ("depth", "point_cloud", "intervention", "grip"):
                np.testing.assert_array_equal(item[name], columns[name][position])
            assert (item["task"], item["note"]) == (attributes.get("instruction", ""), f"step {step}")
            assert item["next.success"] == (attributes["success"] and step == steps[-1])


def test_a_recording_of_two_runs_opens_with_the_statistics_of_both(tmp_path, monkeypatch):
    from lerobot.datasets.compute_stats import aggregate_stats

    monkeypatch.setattr("tests.deploy.robot.world.PICTURE", (16, 16, 3))
    for seed, instruction in enumerate(["Wave.", "Bow."]):
        keys = {"record": str(tmp_path / "runs"), "record_format": "lerobot", "instruction": instruction}
        World(has_camera=True, seed=seed).drive(seconds=0.2, episodes=2, **keys)
    dataset = opened(tmp_path / "runs")
    items = [dataset[index] for index in range(16)]
    assert [item["task"] for item in items] == ["Wave."] * 8 + ["Bow."] * 8

    episodes = pfp.open_episodes(tmp_path / "runs")
    actions = np.concatenate([episodes.read("action", episode) for episode in range(4)])
    frames = np.concatenate([episodes.read("observation.images.front", episode) for episode in range(4)])
    np.testing.assert_array_equal([item["action"] for item in items], actions)
    np.testing.assert_allclose([as_bytes(item["observation.images.front"]) for item in items], frames, atol=3)
    merged = aggregate_stats([dataset.meta.stats, dataset.meta.stats])  # As LeRobot does when it merges datasets.
    np.testing.assert_allclose(merged["action"]["std"], actions.std(axis=0), rtol=1e-5)


def test_lerobot_train_takes_two_steps_on_a_converted_dataset(tmp_path, capsys):
    convert(capsys, write_source(tmp_path / "demos.zarr"), tmp_path / "out")
    policy = {"type": "act", "device": "cpu", "push_to_hub": "false", "pretrained_backbone_weights": "null"}
    policy |= {"chunk_size": 3, "n_action_steps": 3, "dim_model": 16, "dim_feedforward": 16, "n_heads": 2}
    policy |= {"n_encoder_layers": 1, "n_vae_encoder_layers": 1}
    done = execute(
        "lerobot-train",
        "--trackio.enable=false",  # It would upload its log.
        *(f"--policy.{key}={value}" for key, value in policy.items()),
        *("--dataset.repo_id=lab/cubes", f"--dataset.root={tmp_path}/out", f"--output_dir={tmp_path}/run"),
        *("--steps=2", "--batch_size=2", "--num_workers=0", "--log_freq=1"),
        cwd=tmp_path,
    )
    config = (tmp_path / "run/checkpoints/last/pretrained_model/config.json").read_text()
    assert CAMERA in config and "observation.state" in config
    assert "loss:" in done.stdout + done.stderr and "loss:nan" not in done.stdout + done.stderr
