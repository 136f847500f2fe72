import json
import sys

import numpy as np
import pytest

import pfp
from pfp.data.writing.writer import write_zarr
from pfp.tasks.loading import TaskData
from tests.commands import ROOT, command, execute, prepared, results, settings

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


def test_the_example_is_collected_trained_on_two_ranks_and_evaluated_in_a_new_process(demos, capsys, tmp_path):
    assert command(capsys, "check", "plugins=[pfp_reach]", f"data_path={demos}").code == 0
    where = [f"ckpt_dir={tmp_path}", "run_name=run", "device=cpu"]
    options = [
        "model=regression",
        f"data_path={demos}",
        "max_duration=250ba",
        "dataset.n_points=16",
        "rollout.episodes=0",
    ]
    execute("composer", "-n", 2, "-m", "pfp", "train", *PLUGIN, *options, *where, "n_action_steps=1", cwd=EXAMPLE)

    # As if it were installed: by its entry points alone.
    (tmp_path / "site/pfp_reach-1.0.dist-info").mkdir(parents=True)
    (tmp_path / "site/pfp_reach-1.0.dist-info/METADATA").write_text("Name: pfp-reach\nVersion: 1.0\n")
    points = "[pfp.plugins]\nreach = pfp_reach\n[pfp.model]\nregression = pfp_reach.policy:RegressionPolicy\n"
    (tmp_path / "site/pfp_reach-1.0.dist-info/entry_points.txt").write_text(points)
    rollouts = ["rollout.episodes=10", "rollout.num_envs=1", "rollout.videos=1", f"out={tmp_path}/out"]
    execute("pfp", "eval", *where, *rollouts, env={"PYTHONPATH": f"{tmp_path}/site:{EXAMPLE}"})
    scored = results(tmp_path / "out")
    assert (
        scored["n_successes"] >= 8
        and scored["task"]["name"] == "reach3d"
        and (tmp_path / "out/seed-100000.mp4").exists()
    )

    model = prepared([*PLUGIN, "+experiment=dp3_paper", f"data_path={demos}", "denoiser.widths=[16]"])[0]
    assert (model.description["model"]["backbone"]["name"], model.chunk_shape) == ("dp3", (4, 3))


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


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(pfp.PfpError, match="already is a model called 'flow'"):
        pfp.register("model", "flow")(dict)


def test_rollouts_take_the_recorded_env_arguments(tmp_path):
    recorded = pfp.GymTask("Pendulum-v1", {"g": 3.0}).recording_metadata()
    write_zarr(tmp_path / "demos", [{"state": np.zeros((2, 3)), "action": np.zeros((2, 1))}], recorded)
    task = TaskData.open(settings("task=gym", "task.id=Pendulum-v1", f"data_path={tmp_path}/demos")).task
    assert task.env_factory()()._env.unwrapped.g == 3.0
