"""What a repeated command takes from its run, and what from the user."""

import json
from pathlib import Path
from unittest import mock

import pytest
from hydra._internal.config_repository import ConfigRepository
from omegaconf import OmegaConf

import pfp
from tests.commands import command, metrics

MINE = "# @package _global_\ndefaults:\n  - override /denoiser: mlp\noptimizer:\n  lr: 0.001\nseed: 3\n"


@pytest.fixture
def train(capsys, tmp_path, monkeypatch, pusht_data):
    monkeypatch.chdir(tmp_path)
    usual = [f"data_path={pusht_data}", "rollout.episodes=0", "dataloader.batch_size=4", "device=cpu"]
    return lambda *words, usual=usual: command(capsys, "train", *words, *usual, "run_name=run")


def stored_config():
    return json.loads(Path("ckpt/run/run.json").read_text())["config"]


def later_release(changes):
    """A context in which shipped files, by name, hold other values."""
    load = ConfigRepository.load_config

    def changed(source, config_path):
        loaded = load(source, config_path)
        if values := changes.get(config_path.removesuffix(".yaml")):
            loaded.config = OmegaConf.merge(loaded.config, values)
        return loaded

    return mock.patch.object(ConfigRepository, "load_config", changed)


def test_changed_defaults_and_recipes_leave_a_run_as_it_began(train):
    words = ["+experiment=pusht_flow", "denoiser=mlp"]
    assert train(*words, "max_duration=2ba").code == 0
    before = stored_config()
    changes = {
        "train": {"grad_clip_norm": 5.0},
        "experiment/pusht_flow": {"optimizer": {"lr": 0.1, "amsgrad": True}},
        "denoiser/mlp": {"width": 16},
    }
    with later_release(changes):
        outcome = train(*words, "max_duration=3ba")
        assert outcome.code == 0 and "optimizer.lr: was 0.003, is now 0.1" in outcome.out
        assert stored_config() == {**before, "max_duration": "3ba"}
        assert "denoiser.width: was 256, is now 16" in train(*words, "denoiser.width=16").err
    assert pfp.load("ckpt/run").denoiser.first.out_features == 256


def test_its_name_alone_continues_a_run_and_other_choices_are_refused(train):
    assert train("+experiment=pusht_flow", "n_pred_steps=20", "max_duration=2ba").code == 0
    assert train("max_duration=3ba", "n_action_steps=4", usual=[]).code == 0
    assert [row["step"] for row in metrics(Path("ckpt/run"))] == [1, 2, 3]
    for change, key in {
        "+experiment=pusht_flow_corners": "optimizer.lr",
        "denoiser=unet": "denoiser.width",
        "n_pred_steps=16": "n_pred_steps",
        "~task.mirror": "task.mirror",
    }.items():
        outcome = train(change, *([] if "experiment" in change else ["+experiment=pusht_flow"]))
        assert outcome.code == 2 and f"{key}: was" in outcome.err, outcome


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [("lr: 0.001", "lr: 0.005", "optimizer.lr"), ("seed: 3", "", "seed"), (": mlp", ": mlp_deep", "denoiser.blocks")],
)
def test_an_edit_to_the_users_own_file_is_refused(train, old, new, key):
    file = Path("own/experiment/mine.yaml")
    file.parent.mkdir(parents=True)
    file.write_text(MINE)
    words = ["--config-dir", "own", "+experiment=mine", "task=real"]
    assert train(*words, "max_duration=2ba").code == 0
    file.write_text(MINE + "log_interval: 2\n")
    with later_release({"train": {"grad_clip_norm": 5.0}}):
        assert train(*words, "max_duration=3ba").code == 0
    assert (stored_config()["log_interval"], stored_config()["grad_clip_norm"]) == (2, 1.0)
    file.write_text(MINE.replace(old, new))
    outcome = train(*words)
    assert outcome.code == 2 and f"{key}: was" in outcome.err


def test_a_stored_run_imports_nothing_and_reads_no_variable(train, monkeypatch):
    assert train("task=real", "max_duration=2ba").code == 0
    file = Path("ckpt/run/run.json")
    record = json.loads(file.read_text())
    Path("planted.py").write_text("open('imported', 'w')")
    monkeypatch.syspath_prepend(".")

    record["config"].update(plugins=["planted"], data_path="${oc.env:HOME}")
    file.write_text(json.dumps(record))
    assert "${oc.env:HOME}" in train("max_duration=3ba", usual=[]).err
    record["config"]["optimizer"]["_target_"] = "planted.Optimizer"
    file.write_text(json.dumps(record))
    assert "imports nothing" in train("max_duration=3ba").err
    assert not Path("imported").exists()
