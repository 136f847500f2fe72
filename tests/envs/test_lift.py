import numpy as np
import pytest

from pfp.envs import lift
from pfp.envs.lift_expert import LiftExpert
from pfp.geometry.poses import matrix_from_6d


@pytest.fixture(scope="module")
def env():
    with lift.LiftEnv() as env:
        yield env


def play(env, seed, policy, steps):
    frames = [env.reset(seed=seed)[0]]
    for _ in range(steps):
        frame, _, done, _, outcome = env.step(policy(frames[-1]))
        frames.append(frame)
        if done:
            break
    return frames, outcome


def points_on_cube(frame):
    local = (frame["pcd_xyz"] - frame["cube_pose"][:3]) @ matrix_from_6d(frame["cube_pose"][3:])
    return np.count_nonzero(np.abs(np.abs(local).max(axis=1) - 0.021) < 0.002)


def test_the_expert_lifts_and_an_episode_follows_from_its_seed(env):
    frames, outcome = play(env, 1, LiftExpert(1), 100)
    assert outcome["success"] and frames[-1]["cube_pose"][2] > lift.TABLE_HEIGHT + 0.1
    assert not play(env, 2, lambda frame: frames[0]["robot_state"], 15)[1]["success"]
    np.testing.assert_equal(play(env, 1, LiftExpert(1), 100)[0], frames)


def test_cubes_spread_over_the_stated_range_and_show_in_the_cloud(env):
    frames = [env.reset(seed=seed)[0] for seed in range(12)]
    poses = np.array([frame["cube_pose"] for frame in frames])
    assert 0.08 < np.abs(poses[:, :2]).max() <= 0.1
    assert np.ptp(np.arctan2(poses[:, 4], poses[:, 3])) > 4
    assert min(map(points_on_cube, frames)) > 50


def test_the_control_cloud_shows_another_cube_in_the_same_scene(env):
    with lift.LiftEnv(other_scene_cloud=True) as control:
        frame = control.reset(seed=3)[0]
    np.testing.assert_array_equal(frame["cube_pose"], env.reset(seed=3)[0]["cube_pose"])
    assert points_on_cube(frame) == 0 and (frame["pcd_xyz"][:, 2] < lift.TABLE_HEIGHT + 0.05).sum() > 50


def test_the_batched_ray_cast_matches_one_ray_at_a_time(env):
    import mujoco

    play(env, 0, LiftExpert(0), 12)  # Brings the hand into view.
    origin, geom, expected = np.array(lift._DEPTH_CAMERA.position), np.zeros(1, np.int32), []
    for ray in lift._DEPTH_CAMERA.rays():
        distance = mujoco.mj_ray(env._model, env._data, origin, ray, np.uint8([1, 0, 0, 0, 0, 0]), 1, -1, geom)
        expected += [origin + distance * ray] if distance >= 0 else []
    np.testing.assert_allclose(env._depth_view.points(env._model, env._data), expected, atol=1e-9)


def test_an_unwanted_cloud_is_not_cast(env, monkeypatch):
    monkeypatch.setattr(env, "wanted_keys", ["robot_state"])
    assert "pcd_xyz" not in env.reset(seed=0)[0]
