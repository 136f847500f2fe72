import numpy as np
import pytest

import pfp
from pfp.tasks.collect import collect
from pfp.tasks.pusht.env import PushTEnv
from pfp.tasks.robosuite.task import LiftTask
from tests import datasets
from tests.commands import command


@pytest.fixture(scope="module")
def pusht_demos():
    """The agent circles in on the block."""
    env = PushTEnv(camera=True)
    demos = []
    for seed in range(3):
        frames = [env.reset(seed=seed)[0]]
        actions = []
        for step in range(20):
            state = frames[-1]["state"]
            actions.append(np.float32(0.7 * state[:2] + 0.3 * state[2:4] + 15 * np.array([np.cos(step), np.sin(step)])))
            frames.append(env.step(actions[-1])[0])
        observations = {key: np.stack([frame[key] for frame in frames[:-1]]) for key in frames[0]}
        demos.append({"action": np.stack(actions), **observations})
    return demos


def check(capsys, path, demos, *overrides, **changes):
    datasets.write(path, [{**demo, **{key: change(demo) for key, change in changes.items()}} for demo in demos])
    outcome = command(capsys, "check", f"data_path={path}", *overrides)
    assert outcome.code == int("MISMATCH" in outcome.out), outcome
    return [line for line in outcome.out.splitlines() if line.startswith("MISMATCH")]


def late(demo):
    return np.vstack([demo["action"][:1], demo["action"][:-1]])


FAULTS = {
    "flipped upside down": {"img": lambda demo: demo["img"][:, ::-1]},
    "flipped left to right": {"img": lambda demo: demo["img"][:, :, ::-1]},
    "each shows the step before": {"img": lambda demo: np.vstack([demo["img"][:1], demo["img"][:-1]])},
    "BGR": {"img": lambda demo: demo["img"][..., ::-1]},
    "darker (80%": {"img": lambda demo: demo["img"] * np.float32(0.8)},
    "a step late. Set dataset.action_offset=1": {"action": late},
    "a step early": {"action": lambda demo: np.vstack([demo["action"][1:], demo["action"][-1:]])},
    "They are deltas": {"action": lambda demo: demo["action"] - demo["state"][:, :2]},
    "as if they were deltas": {"action": lambda demo: demo["action"] + demo["state"][:, :2]},
    "wrong scale: 0.5": {"action": lambda demo: demo["action"] / 1.95},
    "wrong scale and origin": {"action": lambda demo: demo["action"] / 256 - 1},
    "No shift": {"action": lambda demo: demo["action"][:, ::-1]},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_planted_fault_is_named_alone(capsys, tmp_path, pusht_demos, message):
    (mismatch,) = check(capsys, tmp_path / "a", pusht_demos, "task=pusht", **FAULTS[message])
    assert message in mismatch and " and BGR" not in mismatch


def test_sound_data_passes_and_so_does_mended_data(capsys, tmp_path, pusht_demos):
    assert check(capsys, tmp_path / "a", pusht_demos, "task=pusht", img=lambda demo: demo["img"] / 255) == []
    assert check(capsys, tmp_path / "a", pusht_demos, "task=pusht", "dataset.action_offset=1", action=late) == []
    (mismatch,) = check(capsys, tmp_path / "a", pusht_demos, "task=pusht", "dataset.action_layout=[delta_position:2]")
    assert "absolute, but dataset.action_layout takes them for deltas" in mismatch


def test_states_and_actions_on_one_wrong_scale(capsys, tmp_path, pusht_demos):
    changes = {key: lambda demo, key=key: demo[key] / 512 for key in ("state", "action")}
    assert "'state' have a wrong scale" in check(capsys, tmp_path / "a", pusht_demos, "task=pusht", **changes)[0]


def test_a_simulator_that_renders_blank_frames(capsys, tmp_path, pusht_demos, monkeypatch):
    monkeypatch.setattr("pfp.tasks.pusht.env.PushTEnv.camera_image", lambda _: np.zeros((96, 96, 3), np.uint8))
    assert (
        "Episode 0: the simulator gives a blank frame for the camera 'img'"
        in check(capsys, tmp_path / "a", pusht_demos, "task=pusht")[0]
    )


def test_the_real_pusht_data_passes(capsys, real_data):
    outcome = command(capsys, "check", "task=pusht", f"data_path={real_data}/pusht_cchi_v7_replay.zarr")
    assert outcome.code == 0 and "Compared agent_pos, state, img in 10 episodes" in outcome.out


@pytest.mark.long
def test_our_lift_data_passes_and_faults_in_it_are_named(capsys, tmp_path):
    collect(LiftTask(), 1, tmp_path / "lift.zarr")
    outcome = command(capsys, "check", f"data_path={tmp_path}/lift.zarr")
    assert outcome.code == 0 and "1 succeed" in outcome.out
    episodes = pfp.open_episodes(tmp_path / "lift.zarr")
    demos = [{key: episodes.read(key, 0) for key in episodes.columns}]
    cloud, shift = check(
        capsys, tmp_path / "a", demos, "task=lift", action=late, pcd_xyz=lambda demo: demo["pcd_xyz"] * 1000
    )
    assert "wrong scale, 1e+03 times" in cloud and "a step late" in shift
