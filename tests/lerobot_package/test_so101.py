"""`pfp run robot=so101_follower teleop=so101_leader`, with LeRobot's own drivers, on emulated servos."""

import json
import threading
from contextlib import closing, contextmanager
from itertools import count
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.deploy.robot.finding import build_robot, build_teleoperator
from pfp.deploy.robot.keys import Keys
from pfp.runs.bundle import model_hash
from tests.commands import command, train
from tests.deploy.robot.keyboard import END, HAND_BACK, PAUSE, TAKE_OVER, keyboard
from tests.deploy.robot.so101 import FOLDED, NAMES, RAISED, SMALL, arguments_of, record_demonstrations
from tests.deploy.robot.world import World
from tests.lerobot_package.servos import GOAL, POSITION, RANGE, Servos

pytestmark = [pytest.mark.lerobot, pytest.mark.filterwarnings("ignore::pfp.RangeWarning")]


with_both_drivers = pytest.mark.parametrize("arm", ["so101_follower", "so101"], indirect=True)


def trained(folder, in_degrees):
    demos = record_demonstrations(folder / "demos.zarr", in_degrees)
    return train(folder / "run", *SMALL, f"data_path={demos}", "max_duration=30ba")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("so101"), in_degrees=True)


@pytest.fixture
def servos():
    servos = Servos(FOLDED)
    yield servos
    servos.close()


@pytest.fixture
def arm(servos, tmp_path, request):
    keys = arguments_of(servos, tmp_path)
    return [
        f"robot={getattr(request, 'param', 'so101_follower')}",
        "seconds=1",
        *(f"robot_args.{key}={value}" for key, value in keys.items()),
    ]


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


@with_both_drivers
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


@with_both_drivers
def test_an_arm_that_nobody_releases_keeps_its_torque(run, arm, servos, capsys):
    with operator(servos, cuts_the_bus_in=1, after_the_fault="")[0]:
        outcome = command(capsys, "run", f"checkpoint={run}", *arm)
    assert "left holding" in outcome.err and all(servos.has_torque)
    assert servos.words(GOAL) == servos.goals[-1] != FOLDED


@with_both_drivers
def test_data_from_minus_100_to_100_needs_the_drivers_other_unit(arm, servos, tmp_path, capsys):
    arguments = [f"checkpoint={trained(tmp_path, in_degrees=False)}", *arm]
    assert "robot_args.use_degrees=false" in command(capsys, "run", *arguments).err
    assert not any(servos.has_torque), "It was not connected."
    with operator(servos, None, None)[0]:
        assert command(capsys, "run", *arguments, "robot_args.use_degrees=false").code == 0


@pytest.mark.parametrize("use_degrees", [True, False])
@pytest.mark.parametrize("drive_mode", [0, 1])
@pytest.mark.parametrize("role", ["follower", "leader"])
def test_pfps_driver_sets_reads_and_commands_the_servos_as_lerobots_does(tmp_path, role, use_degrees, drive_mode):
    def session(kind):
        rng = np.random.default_rng(0)
        with closing(Servos(FOLDED)) as servos:
            servos.poke(2, 18, 16 + 12)  # Its phase counts whole turns.
            arguments = arguments_of(servos, tmp_path) | {"use_degrees": use_degrees}
            file = tmp_path / "my_arm.json"
            file.write_text(file.read_text().replace('"drive_mode": 0', f'"drive_mode": {drive_mode}'))
            arm = build_robot(kind, arguments) if role == "follower" else build_teleoperator(kind, arguments, None)
            read = arm.get_observation if role == "follower" else arm.get_action
            arm.connect()
            registers = servos.registers
            readings = []
            with mock.patch.object(servos, "_move"):
                for _ in range(50):
                    if role == "follower":
                        arm.send_action(dict(zip(NAMES, rng.uniform(-110, 110, 6).tolist(), strict=True)))
                    servos.move_by_hand(rng.integers(600, 3500, 6))
                    readings.append(read())
            arm.disconnect()
            return registers, servos.goals, servos.has_torque, readings

    *expected, expected_readings = session(f"so101_{role}")
    *found, found_readings = session("so101")
    assert found == expected
    assert found_readings == [pytest.approx(reading, abs=1e-9) for reading in expected_readings]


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
