"""What the general recipe chooses, and that a run keeps it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import pfp
from pfp.cli.config.compose import compose
from pfp.training.config.recipe import MUON, open_keys
from pfp.training.config.settings import TrainSettings
from pfp.training.job import load_job
from tests import datasets
from tests.commands import command, prepared, train


def episodes(count=4, length=30, **sensors):
    generator = np.random.default_rng(0)
    made = []
    for _ in range(count):
        states = np.cumsum(generator.normal(0, 0.1, (length, 3)), axis=0).astype(np.float32)
        columns = {"state": states, "action": generator.normal(size=(length, 2)).astype(np.float32)}
        for key, shape in sensors.items():
            is_image = len(shape) == 3
            frames = generator.uniform(0, 255 if is_image else 1, (length, *shape))
            columns[key] = frames.astype(np.uint8 if is_image else np.float32)
        made.append(columns)
    return made


@pytest.fixture
def chosen(tmp_path):
    def choose(data, *words):
        path = datasets.write(tmp_path / "data.zarr", data)
        overrides = ["task=real", f"data_path={path}", "dataset.train_fraction=1", *words]
        return load_job(compose("train", overrides).settings(TrainSettings)).settings

    return choose


@pytest.mark.parametrize(
    ("length", "words", "predicted", "executed"),
    [
        (300, ["dataset.control_hz=10"], 16, 5),  # 1.6 s.
        (300, ["dataset.control_hz=50"], 48, 16),  # A sixth of the episode.
        (300, [], 48, 16),
        (900, ["dataset.control_hz=200"], 64, 21),
        (5, ["dataset.control_hz=2"], 8, 4),
        (600, ["dataset.control_hz=30", "dataset.subs_factor=3", "dataset.action_layout=[joints:2]"], 16, 5),
        (30, ["n_pred_steps=2"], 2, 2),
        (30, ["n_pred_steps=30"], 30, 10),
        (30, ["n_action_steps=20"], 20, 20),
        (30, ["model.max_delay=6"], 12, 6),
        (30, ["model.max_delay=6", "n_action_steps=2"], 12, 2),
    ],
)
def test_the_chunk_follows_from_the_rate_the_episodes_and_the_typed_keys(chosen, length, words, predicted, executed):
    settings = chosen(episodes(length=length), *words)
    assert (settings.n_pred_steps, settings.n_action_steps) == (predicted, executed)


@pytest.mark.parametrize(
    ("count", "length", "words", "duration"),
    [(10, 100, [], "2000ba"), (160, 100, [], "4000ba"), (160, 100, ["dataloader.batch_size=8"], "20000ba")],
)
def test_few_demonstrations_get_enough_steps_and_many_get_enough_passes(chosen, count, length, words, duration):
    assert chosen(episodes(count, length), *words).max_duration == duration


def test_typed_epochs_decide_the_duration(chosen):
    settings = chosen(episodes(), "epochs=3")
    assert (settings.max_duration, settings.timetable(1024).total) == (None, 12)


@pytest.mark.parametrize(
    ("sensors", "frames", "batch_size", "times", "size"),
    [
        ({}, 2, 256, "logit_normal", None),
        ({"point_cloud": (40, 3)}, 1, 32, "early", None),
        ({"image": (120, 160, 3)}, 1, 32, "early", None),
        ({"image": (180, 200, 3)}, 1, 32, "early", 128),
    ],
)
def test_the_kinds_of_column_decide_the_rest(chosen, sensors, frames, batch_size, times, size):
    settings = chosen(episodes(2, 6, **sensors))
    found = (settings.n_obs_steps, settings.dataloader.batch_size, settings.model["times"])
    assert found == (frames, batch_size, times)
    assert (settings.model["images"]["size"], settings.optimizer["_target_"]) == (size, MUON)


@pytest.mark.parametrize("word", ["model=act", "denoiser=unet", "backbone=resnet18", "optimizer.amsgrad=true"])
def test_other_networks_keep_adamw(chosen, word):
    assert chosen(episodes(2, 6, image=(32, 32, 3)), word).optimizer["_target_"] == "torch.optim.AdamW"


def test_a_model_that_learns_from_each_frame_keeps_two(chosen):
    assert chosen(episodes(2, 6, image=(32, 32, 3)), "model=diffusion", "model.every_frame=true").n_obs_steps == 2


def test_jitter_gets_a_backbone_that_it_does_not_blind(tmp_path):
    data = datasets.write(tmp_path / "data.zarr", episodes(2, 6, image=(32, 32, 3)))
    words = ["task=real", f"data_path={data}", "model.images.hue=0.1"]
    assert prepared(words)[0].description["model"]["backbone"]["name"] == "cnn"
    with pytest.raises(pfp.PfpError, match="would hide the colours"):
        prepared([*words, "backbone=color_keypoints"])


def test_a_crop_in_pixels_and_a_loaded_model_settle_the_image_size(chosen, tmp_path):
    large = episodes(2, 6, image=(170, 170, 3))
    assert chosen(large, "model.images.crop=160").model["images"]["size"] is None
    small = ["model.images.size=32", "max_duration=1ba", "dataset.train_fraction=1"]
    source = train(tmp_path / "source", "task=real", f"data_path={tmp_path / 'data.zarr'}", *small)
    assert chosen(large, f"load_path={source}").model["images"]["size"] == 32


def test_several_tasks_of_a_simulator_are_told_apart():
    pytest.importorskip("metaworld")
    for tasks, encoder in {"[reach,push]": "one_hot", "reach": None}.items():
        words = ["task=metaworld", f"task.tasks={tasks}", "task.demos=1", "rollout.episodes=0"]
        assert load_job(compose("train", words).settings(TrainSettings)).settings.language.encoder == encoder


def test_the_fovea_is_on_the_agent(arm_data):
    model, batch = prepared(["task=real", f"data_path={arm_data}", "dataset.state_layout=[position,rot6d,gripper]"])
    frames = {"robot_state": batch["obs/robot_state"], "pcd_xyz": batch["obs/robot_state"][:, :, None, :3]}
    _, sensors = model.preprocessor(frames, model.preprocessor.anchor(frames))
    agent = model.backbone.nets[0].agent
    assert agent.norm() > 0.1 and (sensors["pcd_xyz"][:, -1] - agent).abs().max() < 1e-5


def test_the_printed_choices_can_be_typed_and_a_run_keeps_them(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = datasets.write(tmp_path / "data.zarr", episodes(image=(32, 32, 3), point_cloud=(40, 3)))
    words = ["train", f"data_path={data}", "task=real", "obs_keys=[state,image,point_cloud]", "device=cpu"]
    first = command(capsys, *words, "max_duration=2ba", "run_name=chosen")
    printed = re.findall(r"^  (\S+=\S+): \S", first.out, re.MULTILINE)
    assert "n_pred_steps=8" in printed and f"optimizer._target_={MUON}" in printed

    typed = command(capsys, *words, *printed, "max_duration=2ba", "run_name=typed")
    assert typed.code == 0 and "Chosen from the data" not in typed.out
    configs = [json.loads(Path(f"ckpt/{name}/run.json").read_text())["config"] for name in ("chosen", "typed")]
    assert configs[0] == {**configs[1], "run_name": "chosen"}
    assert set(open_keys(configs[0])) == {"language.encoder", "model.images.size"}

    monkeypatch.setattr("pfp.data.window_lengths._CHUNK_STEPS", [12])  # As a later release might.
    longer = command(capsys, *words, "max_duration=3ba", "run_name=chosen")
    assert longer.code == 0 and "keeps its stored values" not in longer.out
    assert len(pfp.load("ckpt/chosen").spec.action_offsets) == 8
