from importlib.util import find_spec

import numpy as np
import pytest

import pfp
from pfp.core.scores import evenness
from pfp.runs.bundle import read_notes
from pfp.sim.completions import Completions
from pfp.tasks.blockpush.task import BlockPushTask
from pfp.tasks.cube.task import CubeTask
from tests import pretrained
from tests.commands import command, needs_opengl, needs_pybullet, results, train


def test_an_object_or_target_counts_once_and_success_needs_both_at_once():
    places = np.zeros((2, 2))
    tally = Completions(places)
    script = [[], [("a", "x")], [("b", "x")], [("a", "y")], [("a", "y"), ("b", "y")], [("a", "y"), ("b", "x")]]
    outcomes = [tally.update(places + np.array([[0.0005], [0.002]]), inside) for inside in script]
    assert [outcome["entered"] for outcome in outcomes] == [0, 1, 1, 2, 2, 2]
    assert [outcome["success"] for outcome in outcomes] == [False] * 5 + [True]
    assert (outcomes[0]["order"], outcomes[-1]["order"], outcomes[-1]["moved"]) == ("none", "b to x, a to y", 1)


def test_evenness():
    assert [evenness(counts) for counts in ([3, 3, 3, 3], [5, 5, 0, 0], [7, 0], [0, 0])] == pytest.approx(
        [1, 0.5, 0, 0]
    )


@needs_pybullet
def test_the_block_pushing_expert_takes_every_order():
    task = BlockPushTask()
    orders = set()
    env = task.env_factory()()
    for seed in range(10, 18):
        frame, _ = env.reset(seed=seed)
        expert = task.expert(seed)
        done = False
        for _ in range(task.max_steps):
            frame, _, done, _, outcome = env.step(expert(frame))
            if done:
                break
        assert done
        orders.add(outcome["order"])
    assert orders == set(task.orders)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", [pytest.param("cube", marks=needs_opengl), pytest.param("blockpush", marks=needs_pybullet)]
)
def test_collected_images_pass_the_check_and_train_a_patch_policy(name, tmp_path, capsys):
    data = tmp_path / "demos.zarr"
    run = tmp_path / "run"
    collect = ["collect", f"task={name}", "episodes=1", "obs_mode=rgb", "task.image_size=24", f"out={data}"]
    assert command(capsys, *collect).code == 0
    checked = command(capsys, "check", f"data_path={data}")
    assert checked.code == 0 and "1 succeed" in checked.out, checked

    pretrained.save("dinov2", tmp_path / "net")
    backbone = ["backbone=dinov2", f"backbone.source={tmp_path}/net", "backbone.resolution=16", "denoiser=transformer"]
    rollouts = ["rollout.episodes=1", "rollout.final_episodes=1", "rollout.max_steps=3", "rollout.in_process=true"]
    goal = ["goal.source=task"] if name == "cube" else []
    train(run, f"task={name}", f"data_path={data}", "obs_mode=rgb", "max_duration=1ba", *backbone, *rollouts, *goal)
    final = results(run / "rollouts/final")
    assert final["episodes"][0]["labels"] == {"order": "none"} and final["metrics"]["entered"] == 0
    assert final["obs_keys"][-1].endswith("_image") and read_notes(run / "best")["metric"] == "entered"


@pytest.mark.parametrize("task", [CubeTask(), BlockPushTask()])
def test_a_missing_simulator_is_named(task, monkeypatch):
    monkeypatch.setattr("pfp.core.errors.find_spec", lambda name: None if name == task.extra[0] else find_spec(name))
    with pytest.raises(pfp.PfpError, match=rf"{task.extra[0]}.*pfp-robotics\[{task.name}\]"):
        task.data_path()
