"""The guard takes all that the demonstrations held, however rare, and the poses and switches of a healthy robot."""

from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.control.bounds import far_bounds, larger_units
from pfp.control.interval import Interval
from pfp.data.checks.sensor_stats import recorded_stats
from pfp.deploy.export import export
from pfp.training.job import load_job
from tests import datasets
from tests.commands import settings, train

pytestmark = pytest.mark.filterwarnings("ignore::pfp.RangeWarning")
STEPS = 330
CLOSE_UP = range(103, 109)  # Between the stretches at the start and in the middle of an episode.
SENSORS = ("wrist", "depth", "cloud")


def episode(seed):
    """Three joints in degrees, a gripper and a switch. The sensors see next to nothing as they close on an object."""
    generator = np.random.default_rng(seed)
    joints = np.linspace(generator.uniform([-30, 25, -30], [30, 35, 30]), [0, 80, 0], STEPS)
    state = np.column_stack([joints, np.linspace(0, 1, STEPS), np.zeros(STEPS)]).astype(np.float32)
    columns = {
        "state": state,
        "wrist": generator.integers(0, 256, (STEPS, 16, 16, 3), np.uint8),
        "depth": generator.uniform(0.5, 1, (STEPS, 16, 16, 1)).astype(np.float32),
        "cloud": generator.uniform(0.5, 1, (STEPS, 32, 3)).astype(np.float32),
    }
    if seed == 2:
        columns["wrist"][CLOSE_UP] = generator.integers(5, 9, (len(CLOSE_UP), 16, 16, 3))
        columns["depth"][CLOSE_UP[0]] /= 20
        columns["cloud"][CLOSE_UP[1], 1:] = np.nan
        columns["wrist"][230:250] = columns["wrist"][230]
    return {**columns, "action": state[:, :4]}


DEMONSTRATION = episode(2)


def frame_at(step, **changes):
    return {key: DEMONSTRATION[key][step] for key in ("state", *SENSORS)} | changes


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    data = datasets.write(tmp_path_factory.mktemp("healthy") / "data", [episode(seed) for seed in range(4)])
    observed = ["obs_keys=[state,wrist,depth,cloud]", "dataset.kinds.cloud=cloud", "dataset.control_hz=10"]
    small = ["model.steps=1", "denoiser.width=16", "n_obs_steps=1", "n_action_steps=1"]
    return ["task=real", f"data_path={data}", "dataset.action_offset=0", *observed, *small]


@pytest.fixture(scope="module")
def run(options, tmp_path_factory):
    run = train(tmp_path_factory.mktemp("healthy") / "run", *options, "max_duration=1ba", "validation.max_windows=4")
    export(pfp.load(run), run / "policy.onnx", 1e-3)
    return run


@pytest.fixture(params=["controller", "onnx"])
def act(request, run):
    return (
        pfp.Controller(pfp.load(run)) if request.param == "controller" else pfp.ExportedController(run / "policy.onnx")
    ).act


def test_the_rarest_frames_of_a_demonstration_are_taken(act):
    assert np.isfinite([act(frame_at(step)) for step in [*range(101, 111), *range(229, 251)]]).all()


def test_a_camera_that_stays_dark_is_dead_once_the_robot_has_moved_on(act):
    dark = DEMONSTRATION["wrist"][CLOSE_UP]
    for step in range(20):
        act(frame_at(0, wrist=dark[step % len(dark)]))
    with pytest.raises(ValueError, match=r"wrist.*blank"):
        act(frame_at(100, wrist=dark[3]))


@pytest.mark.parametrize(("key", "factor"), [("wrist", 0), ("depth", 0), ("depth", 1000), ("depth", 0.001)])
def test_a_dead_sensor_or_another_unit_is_still_stopped_at_once(act, key, factor):
    with pytest.raises(ValueError, match=key):
        act(frame_at(0, **{key: DEMONSTRATION[key][0] * factor}))


def test_a_zero_pose_and_a_switch_are_healthy_and_radians_are_not(act):
    for state in ([0, 0, 0, 0, 0], [0.09, -0.09, 0, 0.5, 0], [0, 50, 0, 0.5, 1]):
        assert np.isfinite(act(frame_at(0, state=np.float32(state)))).all()
    for state in ([0.1, 0.9, -0.2, 0.5, 0], [0.01, 0.05, 0, 0, 0], [0, 50, 0, 0.5, 255]):
        with pytest.raises(ValueError, match="state"):
            act(frame_at(0, state=np.float32(state)))


def test_only_a_constant_entry_of_unknown_unit_may_be_a_switch():
    recorded = Interval(np.array([0.1, 0, 1, -1]), np.array([0.2, 0, 1, -1]))
    flipped = np.array([0.1, 1, 0, 1])
    assert far_bounds(recorded, share_a_unit=False).holds(flipped)
    assert far_bounds(recorded, share_a_unit=True).excludes(flipped)[1:].all()


def test_noise_about_the_zero_pose_of_an_arm_is_hardly_ever_a_larger_unit():
    generator = np.random.default_rng(0)
    degrees = Interval(np.array([-30.0, -100, 20, 40, -20, 0]), np.array([30.0, -10, 95, 90, 20, 40]))
    ticks = np.rint(generator.normal(0, 1, (1000, 6))) * 360 / 4096
    for unit in (1, np.pi / 180):
        boxes = larger_units(Interval(degrees.low * unit, degrees.high * unit))
        assert sum(any(box.holds(pose) for box in boxes) for pose in ticks * unit) < 20
    poses = generator.uniform(degrees.low, degrees.high, (100, 6))
    assert all(any(box.holds(pose) for box in larger_units(degrees)) for pose in np.radians(poses))


def test_a_large_datasets_survey_is_made_once(options):
    job = load_job(settings(*options))
    with mock.patch("pfp.data.checks.sensor_survey._CACHED_FROM_VALUES", 0):
        first = recorded_stats(job.data.train, job.spec, False, use_cache=True)
        with mock.patch("pfp.data.checks.sensor_survey._survey_episode", side_effect=AssertionError):
            assert recorded_stats(job.data.train, job.spec, False, use_cache=True) == first
    assert first["sensors"] == recorded_stats(job.data.train, job.spec, False)["sensors"]
    assert (first["sensors"]["wrist"]["blank_steps"], first["sensors"]["wrist"]["repeat_steps"]) == (6, 19)
