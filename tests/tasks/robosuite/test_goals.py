from contextlib import closing

import numpy as np
import pytest

import pfp
from pfp.tasks.robosuite.robomimic_task import RobomimicTask
from pfp.tasks.robosuite.task import LiftTask


def recorded_in(env_name, **settings):
    stock = RobomimicTask(env_name="Lift").simulator_args
    return RobomimicTask(env_args={**stock, "env_name": env_name}, **settings)


@pytest.mark.parametrize("task", [LiftTask(), recorded_in("Lift")], ids=["lift", "robomimic"])
@pytest.mark.slow
def test_the_goal_shows_this_scenes_cube_lifted_and_leaves_the_episode_as_it_was(task):
    with closing(task.env_factory_with_goals((), False)()) as env, closing(task.env_factory()()) as plain_env:
        start, info = env.reset(seed=3)
        plain_start, _ = plain_env.reset(seed=3)
        action = task.expert(0)(start)
        frame = env.step(action)[0]
        plain_frame = plain_env.step(action)[0]

    np.testing.assert_equal({key: start[key] for key in plain_start}, plain_start)
    np.testing.assert_equal({key: frame[key] for key in plain_frame}, plain_frame)
    rise = info["goal"]["cube_pose"][:3] - start["cube_pose"][:3]
    assert rise[2] > 0.01
    assert np.abs(rise[:2]).max() < 0.02


@pytest.mark.parametrize(
    "task", [recorded_in("Stack"), recorded_in("Lift", actions="absolute")], ids=["Stack", "poses"]
)
def test_a_simulator_that_no_expert_can_play_refuses_goals(task):
    with pytest.raises(pfp.PfpError, match="gives no goals"):
        task.env_factory_with_goals((), False)
