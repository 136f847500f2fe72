from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest

import pfp
from pfp.core.errors import PfpError
from pfp.data.writing.writer import ZarrWriter
from pfp.geometry.poses import matrix_from_6d
from pfp.tasks.robosuite import scenes
from pfp.tasks.robosuite.task import CanTask, LiftTask, SquareTask

ALL_CAMERAS = ("front", "side", "wrist")


@pytest.fixture(scope="module")
def env_of():
    with ExitStack() as stack:
        yield cache(lambda task: stack.enter_context(task.env_factory()()))


def play(env, seed, policy, steps):
    frames = [env.reset(seed=seed)[0]]
    for _ in range(steps):
        frame, _, done, _, outcome = env.step(policy(frames[-1]))
        frames.append(frame)
        if done:
            break
    return frames, outcome


def in_cube_frame(points, frame):
    return (points - frame["cube_pose"][:3]) @ matrix_from_6d(frame["cube_pose"][3:])


def cube_faces(points):
    """Name the faces that points in the cube's frame lie on, each by its axis and its side."""
    axes = np.abs(points).argmax(axis=1)
    return {(axis, bool(point[axis] > 0)) for point, axis in zip(points, axes, strict=True)}


def points_on_cube(frame):
    local = in_cube_frame(frame["pcd_xyz"], frame)
    return np.count_nonzero(np.abs(np.abs(local).max(axis=1) - 0.021) < 0.002)


@pytest.mark.parametrize(
    ("task", "low", "high"),
    [
        (LiftTask(), [-0.15, -0.15, 0.9], [0.15, 0.15, 1.1]),
        (CanTask(), [0.1, 0.28, 0.85], [0.3, 0.53, 0.87]),
        (SquareTask(), [0.22, 0.09, 0.82], [0.24, 0.11, 0.84]),
    ],
    ids=["lift", "can", "square"],
)
def test_the_expert_succeeds_and_an_episode_follows_from_its_seed(env_of, task, low, high):
    env = env_of(task)
    frames, outcome = play(env, 2, task.expert(2), 150)
    end = frames[-1][task.scene.object_key][:3]
    assert outcome["success"] and (end > low).all() and (end < high).all()
    idle_frames, outcome = play(env, 1, lambda frame: frames[0]["robot_state"], 12)
    assert not outcome["success"]
    assert not np.allclose(frames[0][task.scene.object_key], idle_frames[0][task.scene.object_key])
    np.testing.assert_equal(play(env, 2, task.expert(2), 25)[0], frames[:26])


def test_demonstrations_of_square_can_start_from_a_failed_grasp_but_scored_episodes_do_not(env_of):
    task = SquareTask(mishaps=1.0)
    recording = env_of(task.for_recording())
    askew = recording.reset(seed=1)[0]
    assert askew["robot_state"][9] > 0.9
    assert np.linalg.norm(askew["robot_state"][:3] - askew["nut_pose"][:3]) < 0.1
    frames, outcome = play(recording, 7, task.expert(7), 150)
    assert frames[0]["robot_state"][9] < 0.1 and outcome["success"]
    np.testing.assert_equal(recording.reset(seed=7)[0], frames[0])

    usual = env_of(SquareTask()).reset(seed=7)[0]
    np.testing.assert_equal(env_of(task).reset(seed=7)[0], usual)
    assert task.for_recording().config() == task.config()


@pytest.mark.parametrize(("recorded", "configured"), [(None, 1.0), (1.0, None)])
def test_a_replay_of_square_starts_as_its_recording_did_whatever_a_recipe_would_collect(
    env_of, tmp_path, recorded, configured
):
    collected_in = SquareTask(mishaps=recorded).for_recording()
    first_state = env_of(collected_in).reset(seed=1)[0]["robot_state"]
    writer = ZarrWriter.create(tmp_path / "demos.zarr", collected_in.recording_metadata())
    writer.add_episode({"action": np.zeros((2, 10)), "seed": np.ones((2, 1), int)})
    task = SquareTask(mishaps=configured).for_recording()
    start = task.recorded_start(pfp.open_episodes(tmp_path / "demos.zarr"), 0)
    np.testing.assert_equal(env_of(task).reset(**start)[0]["robot_state"], first_state)
    assert not np.allclose(env_of(task).reset(seed=1)[0]["robot_state"], first_state)


@pytest.mark.parametrize("share", [-0.1, 1.5, float("nan")])
def test_mishaps_must_be_a_share(share):
    with pytest.raises(PfpError, match="share from 0 to 1"):
        SquareTask(mishaps=share)


def test_cubes_spread_over_the_stated_range_and_show_in_the_cloud(env_of):
    frames = [env_of(LiftTask()).reset(seed=seed)[0] for seed in range(12)]
    poses = np.array([frame["cube_pose"] for frame in frames])
    assert 0.08 < np.abs(poses[:, :2]).max() <= 0.1
    assert np.ptp(np.arctan2(poses[:, 4], poses[:, 3])) > 4
    assert min(map(points_on_cube, frames)) > 50


def test_fused_cameras_agree_on_where_the_cube_is_and_see_more_of_it(env_of):
    faces = {}
    for cameras in [("front",), ("wrist",), ALL_CAMERAS]:
        task = LiftTask(cloud_cameras=cameras)
        frame = play(env_of(task), 4, task.expert(4), 9)[0][-1]
        low = frame["pcd_xyz"][frame["pcd_xyz"][:, 2] < scenes.TABLE_HEIGHT + 0.046]
        assert points_on_cube({**frame, "pcd_xyz": low}) == len(low) > 5
        faces[cameras] = cube_faces(in_cube_frame(low, frame))
    assert faces[ALL_CAMERAS] > faces[("front",)]


def test_an_unknown_camera_is_refused():
    with pytest.raises(PfpError, match="Did you mean 'wrist'"):
        CanTask(cloud_cameras=["wirst"])


def test_the_control_cloud_shows_another_cube_in_the_same_scene(env_of):
    frame = env_of(LiftTask(other_scene_cloud=True)).reset(seed=3)[0]
    np.testing.assert_array_equal(frame["cube_pose"], env_of(LiftTask()).reset(seed=3)[0]["cube_pose"])
    assert points_on_cube(frame) == 0 and (frame["pcd_xyz"][:, 2] < scenes.TABLE_HEIGHT + 0.05).sum() > 50


def test_the_batched_ray_cast_matches_one_ray_at_a_time(env_of):
    env = env_of(LiftTask())
    camera = scenes.LIFT.depth_cameras["front"]
    play(env, 0, LiftTask().expert(0), 12)  # Brings the hand into view.
    import mujoco

    origin = np.array(camera.position)
    geom = np.zeros(1, np.int32)
    expected = []
    for ray in camera.rays():
        distance = mujoco.mj_ray(env._model, env._data, origin, ray, np.uint8([1, 0, 0, 0, 0, 0]), 1, -1, geom)
        if distance >= 0:
            expected.append(origin + distance * ray)
    np.testing.assert_allclose(env.raw_cloud(), expected, atol=1e-9)


def test_an_unwanted_cloud_is_not_cast(env_of, monkeypatch):
    monkeypatch.setattr(env_of(LiftTask()), "wanted_keys", ["robot_state"])
    assert "pcd_xyz" not in env_of(LiftTask()).reset(seed=0)[0]


@pytest.mark.slow
def test_shortened_substeps_simulate_what_robosuites_own_do():
    ends = []
    for is_shortened in (True, False):
        with LiftTask().env_factory()() as env:
            env.reset(seed=0)
            if not is_shortened:
                del env._env._pre_action
            play(env, 3, LiftTask().expert(3), steps=30)
            ends.append(env._data.qpos.copy())
    np.testing.assert_array_equal(*ends)
