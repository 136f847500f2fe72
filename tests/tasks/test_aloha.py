import os

import numpy as np
import pytest

from pfp.core.errors import PfpError
from pfp.data.formats import open_episodes
from pfp.sim.opengl import using_opengl
from pfp.tasks.aloha.outcomes import HOLDING_STEPS, Insertion, Transfer
from pfp.tasks.aloha.task import AlohaTask
from tests import datasets

RIGHT = frozenset({"red_box", "vx300s_right/10_left_gripper_finger"})
LEFT_UPPER = frozenset({"red_box", "vx300s_left/10_left_gripper_finger"})
LEFT_LOWER = frozenset({"red_box", "vx300s_left/10_right_gripper_finger"})
TABLE = frozenset({"red_box", "table"})
GRIPPED = {LEFT_UPPER, LEFT_LOWER}


@pytest.mark.parametrize("scene", ["transfer_cube", "insertion"])
def test_the_expert_succeeds_and_gym_alohas_own_env_moves_alike(scene, monkeypatch):
    monkeypatch.setitem(os.environ, "MUJOCO_GL", "disable")
    with using_opengl("disable"):
        from dm_control.mujoco import Physics
        from gym_aloha.env import AlohaEnv
    monkeypatch.setattr(Physics, "render", lambda *_, **__: np.zeros((1, 1, 3), np.uint8))
    stock = AlohaEnv(scene, obs_type="pixels_agent_pos")
    stock.reset(seed=3)
    task = AlohaTask(scene=scene)
    env = task.env_factory()()
    frame, _ = env.reset(seed=3)
    expert = task.expert(3)

    stock_success = False
    for step in range(task.max_steps):
        action = expert(frame)
        frame, _, done, _, outcome = env.step(action)
        observation, reward, *_ = stock.step(action.astype(np.float64))
        stock_success |= reward == 4
        assert outcome["stock_success"] == stock_success, step
        if done:
            break
    assert outcome["success"] and stock_success
    np.testing.assert_allclose(frame["agent_state"], observation["agent_pos"], atol=1e-4)
    np.testing.assert_allclose(frame["state"][14:], stock._env.physics.data.qpos[16:], atol=1e-4)


@pytest.mark.parametrize(
    ("contacts", "success", "stock_success"),
    [
        ([{RIGHT}, *[GRIPPED] * HOLDING_STEPS], True, True),
        ([{RIGHT}, *[GRIPPED] * (HOLDING_STEPS - 1)], False, True),
        ([{RIGHT}, *[{RIGHT, *GRIPPED}] * HOLDING_STEPS], False, True),  # The right arm never lets go.
        ([{RIGHT}, *[{LEFT_UPPER}] * HOLDING_STEPS], False, True),  # It lies on one finger.
        ([{RIGHT}, {TABLE}, *[GRIPPED] * HOLDING_STEPS], False, True),  # It is dropped, and picked up again.
        ([{RIGHT, TABLE}, *[{TABLE, *GRIPPED}] * HOLDING_STEPS], False, False),
    ],
)
def test_a_transfer_is_a_handover(contacts, success, stock_success):
    judge = Transfer()
    *_, outcome = map(judge.update, contacts)
    assert (outcome["success"], outcome["stock_success"]) == (success, stock_success)


def test_an_insertion_on_the_table_meets_only_the_stock_measure():
    outcome = Insertion().update({frozenset({"red_peg", "pin"}), frozenset({"socket-1", "table"})})
    assert (outcome["success"], outcome["stock_success"]) == (False, True)


@pytest.mark.parametrize(("state", "camera"), [("qpos", "top"), ("observation.state", "observation.images.top")])
def test_others_recordings_get_their_cameras_and_stock_rendering_but_must_name_the_scene(tmp_path, state, camera):
    episode = {state: np.zeros((3, 14)), "action": np.zeros((3, 14)), camera: np.zeros((3, 24, 32, 3), np.uint8)}
    episodes = open_episodes(datasets.write(tmp_path / "data", [episode]))
    task = AlohaTask(scene="insertion").fitted_to(episodes)
    assert (task.image_keys, task.image_shape, task.render) == (("top_image",), (24, 32), "stock")
    assert set(task.keys_of_mode("rgb")) <= set(task.adapt(episodes).columns)
    with pytest.raises(PfpError, match="which scene"):
        AlohaTask().fitted_to(episodes)
    named = open_episodes(datasets.write(tmp_path / "sim_insertion_scripted", [episode]))
    assert AlohaTask().fitted_to(named).scene == "insertion"
