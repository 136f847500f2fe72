import warnings

import numpy as np
import pytest
import torch

import pfp
from pfp.control.batched import BatchedController
from pfp.core.layouts import Layout
from pfp.core.spec import Observation, Spec
from pfp.processing.preprocessing import Preprocessor
from tests import datasets
from tests.commands import train
from tests.toy import bare_description


class Echo(torch.nn.Module):
    """Predicts, for chunk step h, the two observed states and h."""

    declaration = pfp.Declaration()
    noise_shape = (1,)
    n_action_steps = 2

    def __init__(self, stride):
        super().__init__()
        self.description = bare_description(3)
        self.unused = torch.nn.Parameter(torch.zeros(1))
        observations = (Observation("state", "vector", (1,)),)
        layout = Layout.parse(["other:3"])
        self.spec = Spec(observations, "action", 3, (-stride, 0), (0, stride, 2 * stride), stride, action_layout=layout)
        self.preprocessor = Preprocessor(self.spec, relative=False)

    def reusable_keys(self):
        return []

    def ensemble_weights(self, count):
        return None

    def encode_batch(self, batch):
        return batch["obs/state"][..., 0], None

    def predict(self, features, noise, goal):
        return torch.stack([torch.cat([features, torch.full_like(noise, step)], dim=1) for step in range(3)], dim=1)


def test_history_and_chunks():
    robot = pfp.Controller(Echo(stride=1), guard=False, warn=False)
    reused = np.zeros(1, np.float32)
    actions = []
    for step in range(5):
        reused[0] = 10 + step
        actions.append(robot.act({"state": reused}).tolist())
    assert actions == [[10, 10, 0], [10, 10, 1], [11, 12, 0], [11, 12, 1], [13, 14, 0]]
    robot.reset()
    assert robot.act({"state": [7]}).tolist() == [7, 7, 0]


def test_strided_targets_are_held_and_only_used_frames_are_wanted():
    robot = pfp.Controller(Echo(stride=3), guard=False, warn=False)
    actions = []
    wanted = []
    for step in range(7):
        wanted += [step] if robot.wanted_keys else []
        actions.append(robot.act({key: [step] for key in robot.wanted_keys}).tolist())
    assert (actions, wanted) == ([[0, 0, 0]] * 3 + [[0, 0, 1]] * 3 + [[3, 6, 0]], [0, 3, 6])


def test_a_slot_acts_like_a_single_controller_with_its_seed(arm_run):
    model = pfp.load(arm_run)
    episodes = datasets.arm_episodes()
    frames = [[{key: values[step] for key, values in item.items()} for step in range(9)] for item in episodes[:2]]
    batched = BatchedController(model)
    actions = []
    batched.reset(0, seed=1)
    batched.reset(1, seed=2)
    for step in range(9):
        if step == 4:
            batched.reset(0, seed=5)
        actions.append(batched.act({0: frames[0][step], 1: frames[1][step]})[1])
    for seed in (2, 3):
        robot = pfp.Controller(model, seed, warn=False)
        assert np.allclose([robot.act(frame) for frame in frames[1]], actions, atol=1e-5) == (seed == 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"robot_state": None}, "has no 'robot_state'"),
        ({"robot_state": np.zeros((1, 10))}, r"shape \(1, 10\), but the model needs \(10,\)"),
        ({"robot_state": np.full(10, np.nan)}, "NaN"),
        ({"robot_state": [np.ones(9), 1]}, "one array of numbers"),
        ({"pcd_xyz": np.ones((3, 2))}, "points, 3 or more"),
        ({"pcd_xyz": np.zeros((50, 3))}, "no points"),
    ],
)
def test_a_wrong_observation_is_named(arm_run, change, message):
    frame = {"robot_state": np.ones(10), "pcd_xyz": np.ones((50, 3)), **change}
    with pytest.raises(pfp.PfpError, match=message):
        pfp.Controller(pfp.load(arm_run)).act({key: value for key, value in frame.items() if value is not None})


def test_latency_skips_the_start_of_each_chunk():
    robot = pfp.Controller(Echo(stride=3), latency_steps=2, guard=False, warn=False)
    assert robot.chunk is None
    assert [robot.act({"state": [0]})[2] for _ in range(7)] == [0, 1, 1, 1, 2, 2, 0]
    assert robot.chunk[:, 2].tolist() == [0, 1, 2]
    with pytest.raises(pfp.PfpError, match="has 3 steps beyond the executed ones"):
        pfp.Controller(Echo(stride=3), latency_steps=4, guard=False, warn=False)


def test_a_whole_chunk_on_request():
    robot = pfp.Controller(Echo(stride=1), guard=False, warn=False)
    assert robot.predict([{"state": [4]}, {"state": [5]}]).tolist() == [[4, 5, 0], [4, 5, 1], [4, 5, 2]]
    robot.reset()
    assert robot.predict({"state": [6]})[0].tolist() == [6, 6, 0]
    assert robot.act({"state": [7]}).tolist() == [7, 7, 0]
    with pytest.raises(pfp.PfpError, match="1 to 2 observations"):
        robot.predict([{"state": [1]}] * 3)


def test_actions_are_clamped_on_request_and_never_not_finite(arm_run):
    model = pfp.load(arm_run)
    episodes = datasets.arm_episodes()
    far = {"robot_state": episodes[0]["robot_state"][0] + ([5] * 3 + [0] * 7), "pcd_xyz": episodes[0]["pcd_xyz"][0]}
    free, held = (pfp.Controller(model, clamp=clamp, guard=False, warn=False).predict(far) for clamp in (False, True))
    assert free[:, :3].min() > 1
    assert np.isin(held[:, :3], [episode["robot_state"][-1, :3] for episode in episodes]).all()
    model.denoiser.first.bias.data[0] = np.inf
    with pytest.raises(pfp.PfpError, match="action is not finite"):
        pfp.Controller(model, clamp=True, guard=False, warn=False).act(far)


@pytest.fixture(scope="module")
def colored_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colored")
    layouts = [f"dataset.{name}_layout=[position,euler,gripper]" for name in ("state", "action")]
    data = datasets.write(folder / "data", datasets.robot_episodes())
    options = ["dataset.use_pc_color=true", "dataset.train_fraction=1", "max_duration=2ba"]
    return pfp.load(train(folder / "run", "task=real", f"data_path={data}", *layouts, *options))


@pytest.mark.parametrize(
    ("key", "scale", "shift", "message"),
    [
        ("state", [1000] * 3 + [1] * 4, 0, "millimetres"),
        ("state", 1, [0, 0, -1.2, 0, 0, 0, 0], "column 2 .* another frame"),
        ("state", [1] * 3 + [180 / np.pi] * 3 + [1], 0, "degrees"),
        ("state", [1, 1, 1, 0, 1, 1, 1], 0, "unlike any in training"),
        ("point_cloud", np.where(np.arange(40) < 3, 1, np.nan)[:, None], 0, "has 3 points"),
        ("state", [1] * 6 + [255], 0, "column 6"),
        ("point_cloud", [1000] * 3 + [1] * 3, 0, "millimetres"),
        ("point_cloud", [0.001] * 3 + [1] * 3, 0, "larger unit"),
        ("point_cloud", 1, [0.7, 0, 0, 0, 0, 0], "another frame"),
        ("point_cloud", [1] * 3 + [1 / 255] * 3, 0, "0 to 255 mixed up"),
    ],
)
def test_an_input_outside_the_training_range_is_refused_with_a_cause(colored_model, key, scale, shift, message):
    robot = pfp.Controller(colored_model)
    frame = {name: values[0] for name, values in datasets.robot_episodes()[0].items()}
    with pytest.raises(pfp.PfpError, match=f"'{key}'.*{message}"):
        robot.act({**frame, key: frame[key] * scale + shift})


def test_new_episodes_and_rewritten_angles_are_not_warned_of(colored_model):
    robot = pfp.Controller(colored_model)
    with warnings.catch_warnings(action="error"):
        for episode in datasets.robot_episodes(seed=1):
            episode["state"][:, 3:6] %= 2 * np.pi
            actions = [robot.act({key: values[step] for key, values in episode.items()}) for step in range(10)]
    assert np.abs(actions)[:, 3].min() > 2


def test_what_stops_a_robot_stops_it_at_every_step(colored_model):
    robot = pfp.Controller(colored_model)
    frame = {name: values[0] for name, values in datasets.robot_episodes()[0].items()}
    for _ in range(2):
        with pytest.raises(pfp.PfpError, match="millimetres"):
            robot.act({**frame, "state": 1000 * frame["state"]})
    as_grid = robot.act({**frame, "point_cloud": frame["point_cloud"].reshape(5, 8, 6)})
    np.testing.assert_array_equal(as_grid, pfp.Controller(colored_model).act(frame))
    assert not robot.wanted_keys
    with pytest.raises(pfp.PfpError, match="NaN"):
        robot.act({"state": np.full(7, np.nan)})


def test_an_ensemble_averages_what_the_latest_chunks_say_of_this_step():
    robot = pfp.Controller(Echo(stride=1), guard=False, warn=False, ensemble=True)
    assert [robot.act({"state": [state]}).tolist() for state in (2, 4, 8)] == [[2, 2, 0], [2, 3, 0.5], [3, 6, 0.5]]
