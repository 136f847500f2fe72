import json
import os
import shutil
import sys

import numpy as np
import pytest

import pfp
from pfp.core import registry
from pfp.data.writing.writer import write_zarr
from pfp.runs.migrations import upgraded
from pfp.tasks.loading import TaskData
from tests.commands import ROOT, command, execute, metrics, prepared, results, settings, train
from tests.models.test_contract import SMALL_VQBET

EXAMPLE = ROOT / "docs/example_plugin"
PLUGIN = ["plugins=[pfp_reach.policy]", "task=reach3d"]


@pytest.fixture
def demos(capsys, tmp_path):
    outcome = command(
        capsys,
        "collect",
        "plugins=[pfp_reach]",
        "task=reach3d",
        "episodes=40",
        "num_envs=1",
        f"out={tmp_path}/demos.zarr",
    )
    assert outcome.code == 0, outcome
    return tmp_path / "demos.zarr"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The variables of a process in which pip has installed the example."""
    folder = tmp_path_factory.mktemp("installed")
    source = shutil.copytree(EXAMPLE, folder / "source")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    execute("python", "-m", "pip", "install", *offline, "--target", folder / "site", source)
    shutil.rmtree(source)
    return {"PYTHONPATH": os.pathsep.join([str(folder / "site"), *filter(None, [os.environ.get("PYTHONPATH")])])}


@pytest.mark.cluster
def test_the_example_trains_on_two_ranks_by_its_modules(demos, capsys, tmp_path):
    assert command(capsys, "check", "plugins=[pfp_reach]", f"data_path={demos}").code == 0
    options = ["model=regression", f"data_path={demos}", "max_duration=250ba", "dataset.n_points=16"]
    options += ["n_action_steps=1", "rollout.episodes=0", f"ckpt_dir={tmp_path}", "run_name=run", "device=cpu"]
    execute("composer", "-n", 2, "-m", "pfp", "train", *PLUGIN, *options, cwd=EXAMPLE)

    rollouts = ["rollout.episodes=10", "rollout.num_envs=1", "rollout.videos=1", f"out={tmp_path}/out"]
    scored = pfp.evaluate(tmp_path / "run", [PLUGIN[0], *rollouts])
    assert scored["n_successes"] >= 8 and scored["task"]["name"] == "reach3d"
    assert (tmp_path / "out/seed-100000.mp4").exists()

    model = prepared([*PLUGIN, "+experiment=dp3_paper", f"data_path={demos}", "denoiser.widths=[16]"])[0]
    assert (model.description["model"]["backbone"]["name"], model.chunk_shape) == ("dp3", (4, 3))


@pytest.mark.long
def test_once_installed_it_adds_a_future_frame_loss_and_a_world_model_that_plans(demos, installed, tmp_path):
    shared = [f"data_path={demos}", "device=cpu", "rollout.episodes=0", "rollout.final_episodes=10"]
    shared += ["rollout.num_envs=1", "rollout.videos=1", "validation.interval=1dur"]
    policy = ["task=reach3d", "model=foresight", "n_pred_steps=2", "n_action_steps=1", "dataset.n_points=16"]
    program = f"""
import pfp
pfp.train({[*shared, *policy, "max_duration=250ba", "run_name=policy"]!r})
pfp.train({[*shared, "+experiment=reach3d_world", "run_name=world"]!r})
pfp.evaluate("ckpt/world", ["planner=random", "rollout.episodes=10", "rollout.in_process=true", "out=random"])
"""
    execute("python", "-c", program, cwd=tmp_path, env=installed)

    rows = metrics(tmp_path / "ckpt/policy")
    first = rows[0]
    assert first["loss/train/total"] == pytest.approx(first["loss/train/actions"] + 0.5 * first["loss/train/future"])
    assert 0 < rows[-1]["metrics/valid/loss_future"] < 0.5 * first["loss/train/future"]
    assert results(tmp_path / "ckpt/policy/rollouts/final")["n_successes"] >= 8
    assert results(tmp_path / "ckpt/world/rollouts/final")["n_successes"] >= 8
    assert results(tmp_path / "random")["n_successes"] <= 2


def test_a_bundle_imports_nothing_by_itself(arm_run, tmp_path, capsys):
    description = json.loads((arm_run / "final/model.json").read_text())
    description["task"] = {"name": "gym", "id": "wave:Env-v0"}
    (tmp_path / "model.json").write_text(json.dumps(description))
    (tmp_path / "model.safetensors").symlink_to(arm_run / "final/model.safetensors")
    sys.modules.pop("wave", None)
    outcome = command(capsys, "eval", f"checkpoint={tmp_path}")
    assert "plugins=[module]" in outcome.err and "wave" not in sys.modules


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plugins=[pfp_absent]"], "'pfp_absent' cannot be imported"),
        (["plugins=[mine.py]"], "not paths"),
        (["plugins=pfp_reach"], "must be a list"),
        (["task=gym", "task.id=Pendulum-v9"], "Did you mean 'Pendulum-v1'"),
        (["task=gym", "task.id=CartPole-v1"], "must take a flat Box"),
        (["task=gym", "task.id=Pendulum-v1"], "no scripted expert"),
    ],
)
def test_mistakes_are_explained(capsys, tmp_path, arguments, message):
    outcome = command(capsys, "collect", *arguments, "obs_mode=state", f"out={tmp_path}/demos.zarr")
    assert outcome.code == 2 and message in outcome.err


@pytest.fixture
def same_names(tmp_path, monkeypatch):
    """A plug-in from before pfp had a model called vqbet, an experiment called real_pcd, or a train.yaml."""
    package = tmp_path / "early_plugin"
    for folder in ("model", "experiment"):
        (package / "conf" / folder).mkdir(parents=True)
    policy = (EXAMPLE / "pfp_reach/policy.py").read_text()
    (package / "__init__.py").write_text(policy.replace('"regression"', '"vqbet"'))
    (package / "conf/model/vqbet.yaml").write_text("name: vqbet\nwidth: 8\n")
    (package / "conf/experiment/real_pcd.yaml").write_text(
        "# @package _global_\ndefaults:\n  - override /task: real\n  - override /model: vqbet\nn_pred_steps: 5\n"
    )
    (package / "conf/train.yaml").write_text("of_another: program\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(registry._registered, "model", {})
    yield "plugins=[early_plugin]"
    sys.modules.pop("early_plugin", None)


def test_a_plugin_keeps_its_names_when_pfp_takes_them_and_each_bundle_keeps_its_class(same_names, arm_data, tmp_path):
    options = [f"data_path={arm_data}", "max_duration=2ba"]
    built_in = train(tmp_path / "built_in", "task=real", *SMALL_VQBET, *options)
    plugin = train(tmp_path / "plugin", same_names, "+experiment=real_pcd", *options)
    assert (type(pfp.load(plugin)).__name__, pfp.load(plugin).chunk_shape[0]) == ("RegressionPolicy", 5)
    assert type(pfp.load(built_in)).__name__ == "VQBeTPolicy"

    registry._registered["model"].clear()
    with pytest.raises(pfp.PfpError, match="made with a plug-in's model 'vqbet'"):
        pfp.load(plugin)


def test_a_bundle_of_format_2_is_known_for_a_plugins_by_its_names(arm_run, tmp_path):
    description = json.loads((arm_run / "final/model.json").read_text())
    del description["plugins"]
    description["model"]["backbone"]["name"] = "act"
    stored = {**description, "format_version": 2}
    assert upgraded("bundle", stored, tmp_path)["plugins"] == ["backbone/act"]


def test_two_plugins_cannot_take_one_name(monkeypatch):
    monkeypatch.setitem(registry._registered, "model", {})
    pfp.register("model", "twice")(dict)
    with pytest.raises(pfp.PfpError, match="already registered a model called 'twice'"):
        pfp.register("model", "twice")(list)


def test_rollouts_take_the_recorded_env_arguments(tmp_path):
    recorded = pfp.GymTask("Pendulum-v1", {"g": 3.0}).recording_metadata()
    write_zarr(tmp_path / "demos", [{"state": np.zeros((2, 3)), "action": np.zeros((2, 1))}], recorded)
    task = TaskData.open(settings("task=gym", "task.id=Pendulum-v1", f"data_path={tmp_path}/demos")).task
    assert task.env_factory()()._env.unwrapped.g == 3.0
