import copy

import numpy as np
import pytest
import torch

import pfp
from pfp.core.randomness import rng_keys_at
from pfp.core.spec import Observation, Spec
from pfp.tasks.pusht.env import PushTEnv
from pfp.tasks.pusht.features import BlockCorners, MagnifiedGaps
from pfp.tasks.pusht.geometry import mirror_images, mirror_points, mirror_states
from pfp.tasks.pusht.pose_task import PushTPoseTask
from pfp.tasks.pusht.task import PushTTask, mirror_half


@pytest.fixture
def demos(real_data):
    return pfp.open_episodes(real_data / "pusht_cchi_v7_replay.zarr")


def test_recorded_actions_reproduce_the_recorded_block(demos):
    env = PushTEnv()
    errors = []
    for episode in range(40):
        states = demos.read("state", episode)
        actions = demos.read("action", episode)
        env.reset(options={"state": states[0]})
        for action in actions[:-1]:
            frame = env.step(action)[0]
        errors.append(np.linalg.norm(frame["state"][2:4] - states[-1, 2:4]))
    assert np.median(errors) < 1


def test_seeds_give_the_start_states_that_the_demonstrations_were_recorded_from(demos):
    env = PushTEnv()
    starts = np.array([env.reset(seed=seed)[0]["state"] for seed in range(220)])
    distances = [np.abs(starts - demos.read("state", episode)[0]).max(axis=1).min() for episode in range(40)]
    assert np.median(distances) < 1e-3


def test_the_score_is_the_best_coverage_so_far():
    env = PushTEnv()
    env.reset(options={"state": [400, 112, 246, 246, np.pi / 4]})
    outcomes = [env.step(np.array([150.0, 350.0]))[4] for _ in range(8)]
    coverages = [outcome["final_coverage"] for outcome in outcomes]
    assert coverages[-1] < max(coverages) < 0.95
    assert outcomes[-1]["score"] == pytest.approx(max(coverages) / 0.95) and not outcomes[-1]["success"]

    env.reset(options={"state": [50, 50, 256, 256, np.pi / 4]})
    _, _, terminated, _, outcome = env.step(np.array([50.0, 50.0]))
    assert terminated and outcome["success"] and outcome["score"] == 1


def test_derived_corners_are_the_simulators():
    env = PushTEnv()
    state = env.reset(seed=5)[0]["state"]
    spec = Spec((Observation("state", "vector", (5,)),), "action", 2, (0,), (0,), state_key="state")
    corners = BlockCorners(spec)(torch.from_numpy(state))[2:18].reshape(8, 2).numpy()
    expected = env._env.get_keypoints(env._env._block_shapes)
    assert np.linalg.norm(corners[:, None] - expected, axis=-1).min(axis=0).max() < 1e-3


def test_two_pixels_from_the_goal_are_a_large_input():
    spec = Spec((Observation("state", "vector", (5,)),), "action", 2, (0,), (0,), state_key="state")
    states = torch.tensor([[50, 50, 256, 256, np.pi / 4], [50, 50, 258, 256, np.pi / 4]])
    finest = MagnifiedGaps(spec)(states)[:, 28:34]
    np.testing.assert_allclose(finest, [[0, 0] * 3, [np.tanh(2 / 6), 0] * 3], atol=1e-4)


def test_a_mirrored_episode_is_an_episode_with_the_same_score():
    def play(state, action):
        env = PushTEnv()
        env.reset(options={"state": state})
        return [env.step(action) for _ in range(6)][-1]

    state = np.array([180.0, 200, 240, 240, 0.3])
    action = np.array([260.0, 290])
    plain = play(state, action)
    mirrored = play(mirror_states(state), mirror_points(action))
    assert np.linalg.norm(plain[0]["state"][2:4] - state[2:4]) > 10
    np.testing.assert_allclose(mirrored[0]["state"], mirror_states(plain[0]["state"]), atol=0.05)
    assert mirrored[4]["score"] == pytest.approx(plain[4]["score"], abs=1e-3)


def test_mirroring_takes_half_of_the_samples_each_as_a_whole():
    batch = {"key": rng_keys_at(0, np.arange(400)), "action": np.ones((400, 3, 2)), "obs/state": np.ones((400, 2, 5))}
    mirrored = mirror_half(batch)
    flipped = np.hstack([mirrored["action"][..., 0], mirrored["obs/state"][..., 0]]) == 511
    assert (flipped == flipped[:, :1]).all() and 160 < flipped[:, 0].sum() < 240


def test_an_image_policy_sees_no_block_pose_and_its_mirror_is_the_simulators(pusht_data):
    task = PushTTask(mirror=True)
    state = np.float32([120, 300, 200, 150, 0.7])
    assert task.keys_of_mode("rgb") == ("agent_pos", "img")
    episodes = task.adapt(pfp.open_episodes(pusht_data))
    np.testing.assert_array_equal(episodes.read("agent_pos", 1), episodes.read("state", 1)[:, :2])
    env = task.env_factory(["img"])()
    plain = env.reset(options={"state": state})[0]["img"].astype(int)
    mirrored = env.reset(options={"state": mirror_states(state)})[0]["img"].astype(int)
    assert np.abs(mirror_images(plain) - mirrored)[4:-4, 4:-4].mean() < 0.15 * np.abs(plain - mirrored).mean()


def test_the_camera_image_is_gym_pushts():
    env = PushTEnv(camera=True)
    for seed in range(3):
        np.testing.assert_array_equal(env.reset(seed=seed)[0]["img"], env._env._render())


def test_frames_that_are_drawn_again_are_those_of_an_episode_played_at_that_size(tmp_path):
    large = PushTEnv(camera=True, image_size=224)
    small = PushTEnv(camera=True)
    start = {"state": [180.0, 200, 240, 240, 0.3]}
    action = np.array([260.0, 290])  # It pushes the block.
    played = [large.reset(options=start)[0], *(large.step(action)[0] for _ in range(4))]
    with pfp.Recorder(tmp_path / "demo.zarr") as recorder:
        for frame in [small.reset(options=start)[0], *(small.step(action)[0] for _ in range(4))]:
            recorder.add({"state": frame["state"], "img": frame["img"]}, action)
        recorder.end_episode()
    stored = pfp.open_episodes(tmp_path / "demo.zarr")

    for task in (PushTTask(image_size=224), PushTPoseTask(image_size=224)):
        drawn = copy.deepcopy(task.adapt(stored))
        np.testing.assert_array_equal(drawn.read("img", 0), [frame["img"] for frame in played])
        assert task.env_factory(["img"])().reset(seed=0)[0]["img"].shape == (224, 224, 3)
    stamps = [PushTTask(image_size=size).adapt(stored).stamp("img") for size in (None, 96, 128, 224)]
    assert stamps[0] == stamps[1] and len(set(stamps)) == 3
    assert PushTTask().fitted_to(stored).image_size == 96


def test_without_a_stop_the_block_can_leave_the_goal_again():
    env = PushTTask(stop_at_success=False).env_factory()()
    env.reset(options={"state": [300, 212, 256, 256, np.pi / 4]})
    steps = [env.step(np.array(target)) for target in [(300.0, 212.0), *[(200.0, 312.0)] * 4]]
    assert not any(step[2] for step in steps)
    outcome = steps[-1][4]
    assert outcome["success"] and outcome["score"] == 1 and outcome["final_coverage"] < 0.5


def test_without_the_legacy_start_the_block_lies_where_it_was_drawn():
    rng = np.random.RandomState(3)
    drawn = [rng.randint(50, 450), rng.randint(50, 450), rng.randint(100, 400), rng.randint(100, 400)]
    state = PushTTask(legacy_start=False).env_factory()().reset(seed=3)[0]["state"]
    np.testing.assert_allclose(state[:4], drawn, atol=1e-3)
    assert np.abs(PushTEnv().reset(seed=3)[0]["state"][:4] - drawn).max() > 10
