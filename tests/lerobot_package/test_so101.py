"""`pfp run robot=so101_follower teleop=so101_leader`, with LeRobot's own drivers, on emulated servos."""

import json
import threading
from contextlib import closing, contextmanager
from itertools import count
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.deploy.robot.keys import Keys
from pfp.runs.bundle import model_hash
from tests.commands import command, train
from tests.deploy.robot.keyboard import END, HAND_BACK, PAUSE, TAKE_OVER, keyboard
from tests.deploy.robot.world import World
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


@pytest.fixture
def leader():
    with closing(Servos(FOLDED)) as servos:
        yield servos


@pytest.fixture
def teleop(leader, tmp_path):
    leader.write_calibration(tmp_path / "my_leader.json")
    keys = {"port": leader.port, "id": "my_leader", "calibration_dir": tmp_path}
    return ["teleop=so101_leader", *(f"teleop_args.{key}={value}" for key, value in keys.items())]


@contextmanager
def hands(script):
    """The `script` has a key or a function by tick, counted from the policy's first step."""
    asked_for = Keys.asked_for
    ticks = count(1)

    def act_and_ask(keys):
        if deed := script.get(next(ticks)):
            deed() if callable(deed) else press(deed)
        return asked_for(keys)

    with keyboard() as press, mock.patch.object(Keys, "asked_for", act_and_ask):
        yield


def panning(leader, ticks):
    """Turn the leader's first joint by 15 of its encoder's ticks at each of these."""
    return dict.fromkeys(ticks, lambda: leader.move_by_hand(np.add(leader.words(POSITION), [15, 0, 0, 0, 0, 0])))


def test_a_correction_with_the_leader_arm_is_recorded_and_trained_on(
    run, arm, servos, leader, teleop, tmp_path, capsys
):
    script = {20: PAUSE, 25: TAKE_OVER, **panning(leader, range(30, 45)), 45: HAND_BACK, 50: END}
    with hands(script), operator(servos, None, None)[0]:
        keys = [*(word for word in arm if word != "seconds=1"), *teleop, f"record={tmp_path}/runs.zarr"]
        outcome = command(capsys, "run", f"checkpoint={run}", *keys)
    assert outcome.code == 0 and "You corrected 1 of them" in outcome.out, outcome
    assert np.abs(np.diff([FOLDED, *servos.goals], axis=0)).max() <= 2 * 20 + 2
    assert leader.goals == [] and not any(leader.has_torque + servos.has_torque)

    recorded = pfp.open_episodes(tmp_path / "runs.zarr")
    assert recorded.read("intervention", 0)[:, 0].tolist() == [False] * 20 + [True] * 15 + [False] * 5
    assert recorded.episode_metadata(0)["policy"] == model_hash(pfp.load(run))
    changes = np.diff(recorded.read("action", 0)[19:35], axis=0)
    assert (changes[:, 0] > 0).all() and np.abs(changes[:, 1:]).max() < 1e-3, "The other joints are far, and stay."

    data = f"data_path=[{run.parent}/demos.zarr,{tmp_path}/runs.zarr]"
    tuning = ["task=real", f"load_path={run}", data, f"ckpt_dir={tmp_path}", "max_duration=2ba"]
    outcome = command(capsys, "train", *tuning)
    assert outcome.code == 0 and "Corrections: 15 samples" in outcome.out, outcome


def test_rounds_of_correcting_and_training_go_on_after_a_fault(run, arm, servos, leader, teleop, tmp_path, capsys):
    (tmp_path / "mine").symlink_to(run)
    rounds = ["run_name=mine", "out_name=better", f"ckpt_dir={tmp_path}", "rounds=2", "episodes=1"]
    keys = [*(word for word in arm if word != "seconds=1"), *teleop, *rounds, 'train=["max_duration=2ba"]']
    corrected = {10: TAKE_OVER, **panning(leader, range(11, 26)), 26: HAND_BACK, 30: END}

    def cut_off_in_the_second_round(question):
        servos.is_silent = "Set up" in question and (tmp_path / "better/round-1").exists()
        return "y" if "succeed" in question else "" if "Set up" in question else "h"

    with hands(corrected), mock.patch("builtins.input", cut_off_in_the_second_round):
        assert "could not be read" in command(capsys, "improve", *keys).err
    servos.is_silent = False
    with hands({10: END}), operator(servos, None, None)[0]:
        outcome = command(capsys, "improve", *keys)
    assert outcome.code == 0 and not any(servos.has_torque), outcome

    _, first, second = json.loads((tmp_path / "better/improve.json").read_text())["rounds"]
    assert (first["played"]["corrected_steps"], second["played"]["unaided_successes"]) == (15, 1)
    played_by = pfp.open_episodes(tmp_path / "better/round-2.zarr").episode_metadata(0)["policy"]
    assert played_by == model_hash(pfp.load(tmp_path / "better/round-1")) != model_hash(pfp.load(run))


def test_a_leader_that_is_cut_off_leaves_the_arm_holding(run, arm, servos, leader, teleop, tmp_path, capsys):
    script = {5: TAKE_OVER, **panning(leader, range(6, 10)), 10: lambda: setattr(leader, "is_silent", True)}
    with hands(script), operator(servos, None, after_the_fault="")[0]:
        outcome = command(capsys, "run", f"checkpoint={run}", *arm, *teleop, f"record={tmp_path}/runs.zarr")
    assert outcome.code == 2 and "teleoperator could not be read" in outcome.err and all(servos.has_torque)
    assert pfp.open_episodes(tmp_path / "runs.zarr").read("intervention", 0).sum() == 4


@pytest.mark.parametrize(
    ("change", "advice"), [("use_degrees=false", "teleop_args.use_degrees=true"), ("id=null", "teleop_args.id=")]
)
def test_a_leader_with_other_numbers_is_refused(run, arm, servos, teleop, capsys, change, advice):
    key = f"teleop_args.{change.partition('=')[0]}="
    keys = [*(word for word in teleop if not word.startswith(key)), f"teleop_args.{change}"]
    with keyboard():
        assert advice in command(capsys, "run", f"checkpoint={run}", *arm, *keys).err
    assert not any(servos.has_torque), "It was not connected."


def test_a_composite_drives_an_arm_and_a_base(leader, teleop, tmp_path):
    from lerobot.teleoperators.gamepad import GamepadTeleop

    arm = {"type": "so101_leader", "port": leader.port, "id": "my_leader", "calibration_dir": str(tmp_path)}
    base = {"type": "gamepad", "use_gripper": False, "calibration_dir": str(tmp_path)}
    world = World({f"arm_{name}": f"arm_{name}" for name in NAMES}, ("x.vel", "y.vel", "theta.vel"), reach=90)
    world.name = "lekiwi"
    world.arm_action_prefix = "arm_"
    stick = {"delta_x": 1.0, "delta_y": 0.0, "delta_z": 0.0}
    gamepad = {"connect": mock.Mock(), "get_action": lambda self: stick}
    with hands({3: TAKE_OVER, 12: END}), mock.patch.multiple(GamepadTeleop, **gamepad):
        report = world.drive(
            teleop="composite", teleop_args={"arm": arm, "base": base, "calibration_dir": str(tmp_path)}
        )
    assert report["episodes"][0]["corrected_steps"] == 9
    np.testing.assert_allclose(world.issued[12], [*world.issued[2][:6], 0.3, 0, 0], atol=1e-4)
