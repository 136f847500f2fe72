"""What stops a robot and what does not, for a Controller, the server and an export alike."""

import warnings
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.spatial.transform import Rotation

import pfp
from pfp.deploy.client_handler import ClientHandler
from pfp.deploy.export import export
from pfp.deploy.served import ServedModel
from pfp.deploy.settings import ServerSettings
from tests import datasets
from tests.commands import prepared, train

pytestmark = pytest.mark.filterwarnings("ignore::pfp.RangeWarning")


def episode(seed, length=30):
    """An arm in metres, which shows in a noisy camera and in a cloud."""
    generator = np.random.default_rng(seed)
    path = np.linspace(generator.uniform(0.3, 0.35, 3), generator.uniform(0.55, 0.6, 3), length + 1, dtype=np.float32)
    images = generator.integers(90, 110, (length, 16, 16, 3), dtype=np.uint8)
    images[np.arange(length), (path[:-1, 0] * 20).astype(int)] = 250
    clouds = (path[:-1, None] + generator.normal(0, 0.03, (length, 24, 3))).astype(np.float32)
    return {"state": path[:-1], "wrist": images, "cloud": clouds, "action": path[1:]}


def frames_of(seed):
    columns = episode(seed)
    return [{key: columns[key][step] for key in ("state", "wrist", "cloud")} for step in range(30)]


FRAMES = frames_of(100)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guard")
    data = datasets.write(folder / "data", [episode(seed) for seed in range(8)])
    layouts = ["dataset.state_layout=[position]", "dataset.action_layout=[position]", "dataset.control_hz=10"]
    small = ["obs_keys=[state,wrist,cloud]", "model.steps=1", "denoiser.width=16", "max_duration=2ba"]
    run = train(folder / "run", "task=real", "n_obs_steps=2", f"data_path={data}", *layouts, *small)
    export(pfp.load(run), run / "policy.onnx", 1e-3)
    return run


@pytest.fixture(scope="module")
def model(run):
    return pfp.load(run)


def served(model):
    handler = ClientHandler(ServedModel(model, ServerSettings("127.0.0.1", 0, None, "step", 1, 0, 0, None, True, 16)))
    return lambda frame: handler.answer(dict(frame))["actions"][0]


@pytest.fixture(params=["controller", "server", "onnx"])
def new_robot(request, run, model):
    """Makes a function from an observation to an action."""
    makers = {
        "controller": lambda: pfp.Controller(model).act,
        "server": lambda: served(model),
        "onnx": lambda: pfp.ExportedController(run / "policy.onnx").act,
    }
    return makers[request.param]


WRONG = {
    "millimetres": ("state", lambda state: state * 1000),
    "centimetres": ("state", lambda state: state * 100),
    "kilometres": ("state", lambda state: state / 1000),
    "another frame": ("state", lambda state: state + np.float32([0, 1, 0])),
    "a glitch": ("state", lambda state: state + np.float32(1e30)),
    "a cloud in millimetres": ("cloud", lambda cloud: cloud * 1000),
    "a cloud in kilometres": ("cloud", lambda cloud: cloud / 1000),
    "a black frame": ("wrist", lambda image: image * 0),
    "a dark, noisy frame": ("wrist", lambda image: image % 3),
    "a white frame": ("wrist", lambda image: image | 255),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_input_is_named_and_leaves_no_trace(new_robot, name):
    key, spoil = WRONG[name]
    healthy = new_robot()
    act = new_robot()
    for step, frame in enumerate(FRAMES[:9]):
        # Between the frames that it reads, a Controller only tests that the vectors are not far out.
        if step % 4 in (0, 3) or (key == "state" and name != "kilometres"):
            with pytest.raises(ValueError, match=key):
                act({**frame, key: spoil(frame[key])})
        np.testing.assert_array_equal(act(frame), healthy(frame))


@pytest.mark.parametrize("key", ["wrist", "cloud"])
def test_a_frozen_sensor_stops_a_moving_robot_and_not_one_that_stands_still(new_robot, key):
    act = new_robot()
    with pytest.raises(ValueError, match=f"{key}.*frozen"):
        for frame in FRAMES[:14]:
            act({**frame, key: FRAMES[0][key]})
    act = new_robot()
    jitter = np.random.default_rng(0).normal(0, 1e-3, (40, 3)).astype(np.float32)
    assert np.isfinite([act({**FRAMES[5], "state": FRAMES[5]["state"] + noise}) for noise in jitter]).all()


def test_a_camera_at_a_third_of_the_rate_is_not_frozen(new_robot):
    act = new_robot()
    assert len([act({**frame, "wrist": FRAMES[step // 3 * 3]["wrist"]}) for step, frame in enumerate(FRAMES)]) == 30


def test_a_depth_cameras_grid_is_its_points(new_robot):
    as_grid = {**FRAMES[0], "cloud": FRAMES[0]["cloud"].reshape(4, 6, 3)}
    np.testing.assert_array_equal(new_robot()(as_grid), new_robot()(FRAMES[0]))


def test_commands_stay_near_the_recorded_range(run, tmp_path):
    model = pfp.load(run)
    model.denoiser.last[1].bias.data += 10_000
    export(model, tmp_path / "wild.onnx", 1e-3)
    low = model.preprocessor.action_range.low.numpy()
    high = model.preprocessor.action_range.high.numpy()
    for act in (pfp.Controller(model).act, served(model), pfp.ExportedController(tmp_path / "wild.onnx").act):
        np.testing.assert_allclose(act(FRAMES[0]), high + (high - low) / 4, rtol=1e-5)
    np.testing.assert_array_equal(pfp.Controller(model, clamp=True).act(FRAMES[0]), high)
    assert pfp.Controller(model, clamp=False).act(FRAMES[0]).min() > 2


def without_index_checks(file, past_the_end):
    """Open a graph as a GPU's runtime runs it, in which a Gather past the end of a table gives some value."""
    model = onnx.load(file)
    tables = {node.input[0] for node in model.graph.node if node.op_type == "Gather"}
    for tensor in model.graph.initializer:
        if tensor.name in tables and tensor.name.startswith("stop/"):
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32([0, past_the_end]), tensor.name))
    return onnxruntime.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize(
    ("name", "factor", "cause"),
    [
        ("obs/state", 1000, "far outside the training range"),
        ("obs/state", 0.001, "far outside the training range: it is in a larger unit"),
        ("obs/state", np.nan, "far outside"),
        ("obs/cloud", 1000, "far outside the training range"),
        ("obs/cloud", np.float32([np.nan, *[1] * 15])[:, None], "not finite"),
        ("noise", np.nan, "not finite"),
    ],
)
def test_the_bare_graph_refuses_a_wrong_input_on_any_runtime(run, name, factor, cause):
    frame = {**FRAMES[0], "cloud": FRAMES[0]["cloud"][:16]}
    inputs = {f"obs/{key}": np.stack([reading] * 2)[None] for key, reading in frame.items()}
    inputs["noise"] = np.zeros((1, 8, 3), np.float32)
    wrong = {**inputs, name: inputs[name] * np.float32(factor)}
    on_a_cpu = onnxruntime.InferenceSession(run / "policy.onnx")
    with pytest.raises(Exception, match=f"{name} is {cause}"):
        on_a_cpu.run(None, wrong)
    on_a_gpu = without_index_checks(run / "policy.onnx", past_the_end=0)
    assert np.isnan(on_a_gpu.run(None, wrong)[0]).all()
    assert np.isfinite(on_a_gpu.run(None, inputs)[0]).all()


def test_an_unusual_input_is_warned_of_once_and_the_guard_can_be_switched_off(model):
    for options, shift in [({}, 0.2), ({"guard": False}, 5)]:
        robot = pfp.Controller(model, **options)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for frame in FRAMES[20:]:
                robot.act({**frame, "state": frame["state"] + np.float32(shift)})
        assert [(warning.category, warning.filename) for warning in caught] == [(pfp.RangeWarning, __file__)]


def test_a_step_whose_action_is_not_finite_is_taken_back(run):
    model = pfp.load(run)
    robot = pfp.Controller(model)
    healthy = pfp.Controller(pfp.load(run))
    for step, frame in enumerate(FRAMES[:9]):
        if step % 4 == 0:
            overflow = mock.patch.object(model.denoiser, "forward", lambda chunk, *_: chunk * np.inf)
            with overflow, pytest.raises(pfp.PfpError, match="not finite"):
                robot.act({**frame, "state": FRAMES[20]["state"]})
        np.testing.assert_array_equal(robot.act(frame), healthy.act(frame))


def test_only_an_episodes_first_prediction_may_lack_its_history(model):
    robot = pfp.Controller(model)
    first = robot.predict(FRAMES[0])
    with pytest.raises(pfp.PfpError, match="history of 2"):
        robot.predict(FRAMES[4])
    robot.predict(FRAMES[3:5])
    robot.reset()
    np.testing.assert_array_equal(robot.predict(FRAMES[0]), first)


@pytest.mark.parametrize("sign", ["a jump", "a pause"])
def test_the_server_drops_the_last_episodes_chunk_when_a_client_resets_unannounced(model, sign):
    start = FRAMES[0 if sign == "a jump" else 26]
    act = served(model)
    clock = [0.0]
    with mock.patch("pfp.deploy.client_handler.time", mock.Mock(monotonic=lambda: clock[0])):
        for frame in FRAMES[20:26]:
            clock[0] += 0.1
            act(frame)
        clock[0] += 0.1 if sign == "a jump" else 5
        np.testing.assert_array_equal(act(start), served(model)(start))


def test_integer_actions_come_back_whole(tmp_path):
    episodes = [
        {"state": demo["state"], "action": np.rint(demo["action"] * 20).astype(int)} for demo in map(episode, range(3))
    ]
    run = train(
        tmp_path / "run",
        "task=real",
        "n_obs_steps=2",
        f"data_path={datasets.write(tmp_path / 'data', episodes)}",
        "max_duration=2ba",
    )
    for ensemble in (False, True):
        robot = pfp.Controller(pfp.load(run), ensemble=ensemble)
        actions = np.array([robot.act({"state": frame["state"]}) for frame in FRAMES[:6]])
        assert (actions == np.rint(actions)).all() and len(np.unique(actions)) > 1


@pytest.mark.parametrize("layout", ["[quaternion]", "null"])
def test_a_hand_may_turn_far_in_an_episode_but_not_begin_there(tmp_path, layout):
    def turned(angles):
        return Rotation.from_euler("z", np.reshape(angles, (-1, 1))).as_quat().astype(np.float32)

    episodes = [
        {"state": turned(np.linspace(0, end, 12)), "action": np.linspace(0, end, 12)[:, None] ** 2}
        for end in (0.2, 0.3, 0.4)
    ]
    data = datasets.write(tmp_path / "data", episodes)
    model, _ = prepared(
        ["task=real", "n_obs_steps=2", f"data_path={data}", "backbone=state", f"dataset.state_layout={layout}"]
    )
    robot = pfp.Controller(model, warn=False)
    for state in turned(np.linspace(0, 3, 12)):
        robot.act({"state": state})
    with pytest.raises(pfp.PfpError, match="outside the training range"):
        robot.act({"state": 4095 * state})
    robot.reset()
    with pytest.raises(pfp.PfpError, match="outside the training range"):
        robot.act({"state": state})
