import numpy as np
import pytest
import torch

import pfp
from pfp.control.controller import BatchedController
from pfp.spec import Layout, Observation, Spec
from tests import datasets


class Echo(torch.nn.Module):
    """Predicts, for chunk step h, the two observed states and h."""

    noise_shape, n_action_steps = (1,), 2

    def __init__(self, stride):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))
        observations, layout = (Observation("state", "vector", (1,)),), Layout.parse(["other:3"])
        self.spec = Spec(observations, "action", 3, (-stride, 0), (0, stride, 2 * stride), stride, action_layout=layout)

    def encode(self, frames):
        return frames["state"][..., 0]

    def predict(self, features, noise):
        return torch.stack([torch.cat([features, torch.full_like(noise, step)], dim=1) for step in range(3)], dim=1)


def test_history_and_chunks():
    robot, reused = pfp.Controller(Echo(stride=1)), np.zeros(1, np.float32)
    actions = []
    for step in range(5):
        reused[0] = 10 + step
        actions.append(robot.act({"state": reused}).tolist())
    assert actions == [[10, 10, 0], [10, 10, 1], [11, 12, 0], [11, 12, 1], [13, 14, 0]]
    robot.reset()
    assert robot.act({"state": [7]}).tolist() == [7, 7, 0]


def test_strided_targets_are_held_and_only_used_frames_are_wanted():
    robot, actions, wanted = pfp.Controller(Echo(stride=3)), [], []
    for step in range(7):
        wanted += [step] if robot.wanted_keys else []
        actions.append(robot.act({key: [step] for key in robot.wanted_keys}).tolist())
    assert (actions, wanted) == ([[0, 0, 0]] * 3 + [[0, 0, 1]] * 3 + [[3, 6, 0]], [0, 3, 6])


def test_a_slot_acts_like_a_single_controller_with_its_seed(arm_run):
    model, episodes = pfp.load(arm_run), datasets.arm_episodes()
    frames = [[{key: values[step] for key, values in item.items()} for step in range(9)] for item in episodes[:2]]
    batched, actions = BatchedController(model), []
    batched.reset(0, seed=1)
    batched.reset(1, seed=2)
    for step in range(9):
        if step == 4:
            batched.reset(0, seed=5)
        actions.append(batched.act({0: frames[0][step], 1: frames[1][step]})[1])
    for seed in (2, 3):
        robot = pfp.Controller(model, seed)
        assert np.allclose([robot.act(frame) for frame in frames[1]], actions, atol=1e-5) == (seed == 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"robot_state": None}, "has no 'robot_state'"),
        ({"robot_state": np.zeros((1, 10))}, r"shape \(1, 10\), but the model needs \(10,\)"),
        ({"robot_state": np.full(10, np.nan)}, "NaN"),
        ({"pcd_xyz": np.ones((3, 2))}, "points, 3 or more"),
        ({"pcd_xyz": np.zeros((50, 3))}, "no points"),
    ],
)
def test_a_wrong_observation_is_named(arm_run, change, message):
    frame = {"robot_state": np.ones(10), "pcd_xyz": np.ones((50, 3)), **change}
    with pytest.raises(pfp.PfpError, match=message):
        pfp.Controller(pfp.load(arm_run)).act({key: value for key, value in frame.items() if value is not None})
