"""`pfp run robot=so101_follower`, with LeRobot's own driver, on emulated servos."""

import threading
from unittest import mock

import numpy as np
import pytest

import pfp
from tests.commands import command, train
from tests.lerobot_package.servos import GOAL, MOTORS, POSITION, RANGE, Servos

pytestmark = [pytest.mark.lerobot, pytest.mark.filterwarnings("ignore::pfp.RangeWarning")]
NAMES = [f"{motor}.pos" for motor in MOTORS]
FOLDED = [2050, 900, 3200, 2800, 2050, 900]
RAISED = np.array([2050, 1600, 2500, 2400, 2050, 1200])


def trained(folder, in_degrees):
    """The demonstrations begin with the arm raised, and are read off its encoders as LeRobot's driver does."""
    rng = np.random.default_rng(0)
    with pfp.Recorder(folder / "demos.zarr", 30, names={"observation.state": NAMES, "action": NAMES}) as recorder:
        for _ in range(8):
            start = RAISED + rng.integers(-20, 20, 6)
            ticks = np.linspace(start, start + np.array([500, 500, -500, -400, 400, 800]), 41).round()
            percent = (ticks - RANGE[0]) / (RANGE[1] - RANGE[0]) * 100
            poses = (ticks - np.mean(RANGE)) * 360 / 4095 if in_degrees else 2 * percent - 100
            poses[:, -1] = percent[:, -1]
            for step in range(40):
                recorder.add({"observation.state": poses[step]}, poses[step + 1])
            recorder.end_episode()
    small = ["backbone=state", "denoiser.width=32", "model.steps=2", "max_duration=30ba"]
    return train(folder / "run", "task=real", f"data_path={folder}/demos.zarr", *small)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("so101"), in_degrees=True)


@pytest.fixture
def servos():
    servos = Servos(FOLDED)
    yield servos
    servos.close()


@pytest.fixture
def arm(servos, tmp_path):
    """The keys that LeRobot's own commands would need too, and no other."""
    servos.write_calibration(tmp_path / "my_arm.json")
    keys = {"port": servos.port, "id": "my_arm", "calibration_dir": tmp_path}
    return ["robot=so101_follower", "seconds=1", *(f"robot_args.{key}={value}" for key, value in keys.items())]


def operator(servos, cuts_the_bus_in, after_the_fault):
    """Return what answers the questions, and the pose at each episode's set-up."""
    poses = []

    def answer(question):
        if "Set up" in question:
            poses.append(servos.words(POSITION))
            if len(poses) == cuts_the_bus_in:
                threading.Timer(1.0, setattr, [servos, "is_silent", True]).start()
            return ""
        if "succeed" in question:
            return "y"
        assert all(servos.has_torque) and "could not be read" in question
        servos.is_silent = False
        return after_the_fault

    return mock.patch("builtins.input", answer), poses


def test_two_episodes_a_fault_and_an_exit(run, arm, servos, tmp_path, capsys):
    answering, poses = operator(servos, cuts_the_bus_in=3, after_the_fault="h")
    with answering:
        outcome = command(capsys, "run", f"checkpoint={run}", *arm, "episodes=3", f"record={tmp_path}/runs.zarr")
    assert outcome.code == 2 and "could not be read" in outcome.err
    np.testing.assert_allclose([*poses, *servos.limp_at], [FOLDED] * 4, atol=3)
    assert not any(servos.has_torque)
    assert np.abs(np.diff([FOLDED, *servos.goals], axis=0)).max() <= 2 * 20 + 2  # The data's largest step is 20.

    recorded = pfp.open_episodes(tmp_path / "runs.zarr")
    assert recorded.lengths.tolist() == [30, 30]
    raised = (RAISED[:5] - np.mean(RANGE)) * 360 / 4095
    np.testing.assert_allclose(
        [recorded.read("observation.state", episode)[0, :5] for episode in (0, 1)], [raised] * 2, atol=3
    )


def test_an_arm_that_nobody_releases_keeps_its_torque(run, arm, servos, capsys):
    with operator(servos, cuts_the_bus_in=1, after_the_fault="")[0]:
        outcome = command(capsys, "run", f"checkpoint={run}", *arm)
    assert "left holding" in outcome.err and all(servos.has_torque)
    assert servos.words(GOAL) == servos.goals[-1] != FOLDED


def test_data_from_minus_100_to_100_needs_the_drivers_other_unit(arm, servos, tmp_path, capsys):
    arguments = [f"checkpoint={trained(tmp_path, in_degrees=False)}", *arm]
    assert "robot_args.use_degrees=false" in command(capsys, "run", *arguments).err
    assert not any(servos.has_torque), "It was not connected."
    with operator(servos, None, None)[0]:
        assert command(capsys, "run", *arguments, "robot_args.use_degrees=false").code == 0


def test_a_forgotten_id_is_named(run, arm, servos, capsys):
    outcome = command(capsys, "run", f"checkpoint={run}", *(word for word in arm if ".id=" not in word))
    assert "robot_args.id=" in outcome.err and servos.goals == []
