"""The trainer and the controllers follow what a model declares, and know no method by its name."""

import ast
from unittest import mock

import numpy as np
import pytest
import torch

import pfp
from pfp.cli.config.compose import compose
from pfp.cli.config.typed import plain_config
from pfp.core.registry import BUILT_IN, find
from pfp.models.flow.policy import FlowPolicy
from pfp.testing.model import synthetic_episodes
from pfp.training.initialization.model_config import new_model_config
from pfp.training.job import load_job
from tests.commands import ROOT, execute, prepared, settings, train
from tests.datasets import arm_episodes, write


def declaring(**fields):
    """Return a context in which the flow policy declares these."""
    declare = mock.Mock(return_value=pfp.Declaration(**fields))
    return mock.patch("pfp.models.flow.declaration.declare", declare)


def test_no_module_outside_a_methods_folder_holds_its_name_or_its_class():
    folders = {name: ROOT.joinpath(*path.split(":")[0].split(".")[:-1]) for name, path in BUILT_IN["model"].items()}
    words = {**folders, **{find("model", name).__name__: folder for name, folder in folders.items()}}
    del words["lerobot"]  # It is also a format, and a package.
    # The registry lists the methods, a migration says what they once stored, and LeRobot has policies of their names.
    exempt = [ROOT / "pfp/core/registry.py", ROOT / "pfp/runs/migrations", folders["lerobot"]]
    mentions = []
    for file in (ROOT / "pfp").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            word = node.value if isinstance(node, ast.Constant) else getattr(node, "id", None)
            if isinstance(node, ast.Name) and word in folders:
                continue  # a variable, such as `act`
            if word in words and not any(file.is_relative_to(path) for path in [words[word], *exempt]):
                mentions.append(f"{file}:{node.lineno}: {word}")
    assert mentions == []


def test_every_built_in_declaration_is_read_without_torch():
    options = [f"model={file.stem}" for file in (ROOT / "conf/model").glob("*.yaml")]
    configs = [plain_config(compose("train", [option]).config)["model"] for option in options]
    assert {config["name"] for config in configs} == set(BUILT_IN["model"])
    program = f"""
import sys
from pfp.models.declaration import declaration_of
for config in {configs!r}:
    declaration_of(config)
assert "torch" not in sys.modules
"""
    execute("python", "-c", program)


def test_a_loss_that_couples_samples_refuses_microbatches(arm_data, tmp_path):
    options = ["task=real", f"data_path={arm_data}", "max_duration=1ba"]
    with declaring(couples_samples=True):
        with pytest.raises(pfp.PfpError, match="couples the samples"):
            train(tmp_path / "run", *options, "trainer.device_train_microbatch_size=4")
        assert (train(tmp_path / "run", *options, "trainer.device_train_microbatch_size=8") / "final").exists()


def test_losses_that_differ_from_the_declared_ones_are_refused(arm_run):
    model = pfp.load(arm_run)
    model.declaration = pfp.Declaration(losses={"actions": 1.0, "future": 0.5})
    ones = torch.ones(3)
    assert model.sample_losses({"actions": ones, "future": 4 * ones}, {})["total"].tolist() == [3.0] * 3
    with pytest.raises(pfp.PfpError, match=r"declares the losses \['actions', 'future'\].* returns \['actions'\]"):
        model.sample_losses({"actions": ones}, {})
    with pytest.raises(pfp.PfpError, match="one value a sample"):
        model.sample_losses({"actions": ones, "future": ones.mean()}, {})


def test_a_policy_weighs_the_chunks_of_an_ensemble(arm_run):
    episode = arm_episodes()[0]
    frames = [{key: values[step] for key, values in episode.items()} for step in range(2)]
    with mock.patch.object(FlowPolicy, "ensemble_weights", lambda self, count: torch.tensor([1.0, 3.0])):
        robot = pfp.Controller(pfp.load(arm_run), ensemble=True, clamp=False, guard=False, warn=False)
        robot.act(frames[0])
        older = robot.chunk
        action = robot.act(frames[1])
    np.testing.assert_allclose(action[:3], 0.25 * robot.chunk[0, :3] + 0.75 * older[1, :3], atol=1e-6)


@pytest.mark.parametrize(
    ("chosen", "kind", "option"), [("resnet18", "cloud", "pointnet"), ("dp3", "image", "color_keypoints")]
)
def test_the_backbones_for_other_sensors_are_the_shipped_ones(tmp_path, chosen, kind, option):
    data = [f"data_path={write(tmp_path / 'data', synthetic_episodes())}", "obs_keys=[robot_state,pcd_xyz,front]"]
    job = load_job(settings("task=real", *data, f"backbone={chosen}"))
    config = new_model_config(job.settings, job.spec, job.declaration, job.typed, source=None)
    assert config["backbone"][f"{kind}_backbone"] == settings(f"backbone={option}").backbone


def test_a_videos_samples_count_in_each_loss_but_those_declared_to_need_actions(arm_data):
    model, _ = prepared(["task=real", f"data_path={arm_data}"])
    model.declaration = pfp.Declaration(losses={"imitation": 1, "interaction": 1}, action_losses=("imitation",))
    batch = {"recorded": torch.ones(2, 3, dtype=torch.bool), "labelled": torch.tensor([True, False])}
    assert model.metric_weights(batch, "loss_interaction").tolist() == [1, 1]
    assert model.metric_weights(batch, "loss_imitation").tolist() == [3, 0]
