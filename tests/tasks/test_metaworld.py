from contextlib import closing

import numpy as np
import pytest

import pfp
from pfp.core.errors import PfpError
from pfp.sim.opengl import using_opengl
from pfp.tasks.metaworld.instructions import INSTRUCTIONS, SETS
from pfp.tasks.metaworld.task import MetaWorldTask
from tests.commands import TYPED_TINY, command, needs_opengl, results


def start_of(env, seed):
    frames = [env.reset(seed=seed)[0], env.step(np.array([0.5, 0.5, -1, 1], np.float32))[0]]
    return np.array([frame["state"] for frame in frames])


def test_each_of_its_tasks_has_a_sentence_of_its_own():
    with using_opengl("disable"):
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS, MT10_V3
    assert {f"{name}-v3" for name in INSTRUCTIONS} == set(ALL_V3_ENVIRONMENTS)
    assert [f"{name}-v3" for name in SETS["mt10"]] == list(MT10_V3)
    assert len(set(INSTRUCTIONS.values())) == 50


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in ("push", "door-open") else pytest.mark.slow) for name in INSTRUCTIONS],
)
def test_a_start_follows_from_the_seed_alone(name):
    with closing(MetaWorldTask(tasks=name).env_factory()()) as env:
        first = start_of(env, seed=0)
        other = start_of(env, seed=1)
        for _ in range(30):
            env.step(np.array([-1, 1, -1, 1], np.float32))
        np.testing.assert_array_equal(start_of(env, seed=0), first)
    assert not np.array_equal(other, first)
    assert first[1, -3:].any(), "the goal is hidden"


@needs_opengl
def test_a_cloud_shows_the_hand_the_object_and_the_goal_but_not_the_table():
    task = MetaWorldTask(tasks="pick-place")
    assert task.obs_presets["pcd"] == ("agent_state", "pcd_xyz")
    with closing(task.env_factory(["pcd_xyz"])()) as env:
        frames = [env.reset(seed=seed)[0] for seed in (0, 1, 0)]
    np.testing.assert_array_equal(frames[0]["pcd_xyz"], frames[2]["pcd_xyz"])
    for frame in frames:
        cloud = frame["pcd_xyz"]
        assert cloud.shape == (512, 3) and (cloud[:, 2] > 0).all()
        for position in (frame["state"][:3], frame["state"][4:7], frame["state"][-3:]):
            assert (np.linalg.norm(cloud - position, axis=1) < 0.06).sum() >= 5


def test_one_policy_is_collected_for_trained_on_and_scored_by_task(capsys, tmp_path):
    data = tmp_path / "demos.zarr"
    tasks = ["task=metaworld", "task.tasks=[reach-v3,drawer-close]"]
    assert command(capsys, "collect", *tasks, "episodes=4", "num_envs=1", f"out={data}").code == 0
    episodes = pfp.open_episodes(data)
    assert episodes.episode_metadata(1) == {"task": "drawer-close", "instruction": INSTRUCTIONS["drawer-close"]}
    assert episodes.metadata["demonstrator"] == "scripted"

    run = [f"ckpt_dir={tmp_path}", "run_name=run"]
    quick = ["rollout.max_steps=3", "rollout.in_process=true", "rollout.num_envs=1", "rollout.videos=0"]
    training = ["task=metaworld", f"data_path={data}", "backbone=state", "language.encoder=one_hot", "max_duration=2ba"]
    outcome = command(
        capsys, "train", *run, *training, *TYPED_TINY, *quick, "rollout.episodes=0", "rollout.final_episodes=2"
    )
    assert "task reach: 0 of 1 succeed (0% to 79%)" in outcome.out + outcome.err
    assert list(results(tmp_path / "run/rollouts/final")["by_label"]["task"]) == ["drawer-close", "reach"]

    assert command(capsys, "report", f"runs={tmp_path}/run", f"out={tmp_path}/table.md").code == 0
    assert "| run | reach | 0 of 1 | 0% | 0% to 79% |\n| run | all | 0 of 2 |" in (tmp_path / "table.md").read_text()

    assert "evenly" in command(capsys, "eval", *run, *quick, "rollout.episodes=3").err
    unknown = command(capsys, "eval", *run, *quick, "rollout.episodes=2", "+task.instructions.reach=Dance")
    assert "not trained on 'Dance'" in unknown.err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": ["pusch"]}, "push"),
        ({"tasks": ["mt10", "push"]}, "twice"),
        ({"tasks": "push", "instructions": {"reach": "Go."}}, "task.instructions"),
        ({"instructions": {"reach": " "}}, "must be a sentence"),
        ({"cameras": ["top"]}, "topview"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(PfpError, match=message):
        MetaWorldTask(**settings)
