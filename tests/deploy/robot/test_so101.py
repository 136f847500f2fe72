"""pfp's own driver of the SO-101, on emulated servos. tests/lerobot_package holds it against LeRobot's."""

import json
from contextlib import closing

import numpy as np
import pytest

import pfp
from pfp.deploy.robot.finding import build_robot, build_teleoperator
from pfp.deploy.robot.so101.calibration import MotorCalibration
from tests.deploy.robot.so101 import FOLDED, NAMES, arguments_of
from tests.lerobot_package.servos import GOAL, LIMITS, MODEL, Servos

pytest.importorskip("rustypot")
CAMERA = {"type": "opencv", "index_or_path": 0, "width": 32, "height": 16, "fps": 30, "warmup_s": 0}


@pytest.fixture
def servos():
    with closing(Servos(FOLDED)) as servos:
        yield servos


@pytest.fixture
def arguments(servos, tmp_path):
    return arguments_of(servos, tmp_path) | {"num_read_retries": 20}  # A busy machine may answer late.


@pytest.mark.parametrize(
    ("unit", "drive_mode", "value"),
    [
        ("degrees", 0, -500 * 360 / 4095),
        ("degrees", 1, -500 * 360 / 4095),
        ("-100 to 100", 0, -50),
        ("-100 to 100", 1, 50),
        ("0 to 100", 0, 25),
        ("0 to 100", 1, 75),
    ],
)
def test_a_quarter_of_the_range_in_each_unit(unit, drive_mode, value):
    motor = MotorCalibration(1, drive_mode, 0, range_min=1000, range_max=3000)
    assert motor.value_of(1500, unit) == pytest.approx(value)
    assert motor.ticks_of(value, unit) == 1500
    assert {motor.ticks_of(far, unit) for far in (-1e6, 1e6)} == {1000, 3000}


@pytest.mark.parametrize("cuts_the_torque", [True, False])
def test_the_follower_reads_moves_and_lets_go(servos, arguments, cuts_the_torque):
    robot = build_robot("so101", arguments | {"disable_torque_on_disconnect": cuts_the_torque})
    robot.connect()
    assert all(servos.has_torque)
    pose = robot.get_observation()
    assert list(pose) == NAMES and pose["shoulder_lift.pos"] == pytest.approx((900 - 2050.5) * 360 / 4095)
    robot.send_action(dict.fromkeys(NAMES, 0.0))
    robot.get_observation()  # A goal gets no answer.
    assert servos.words(GOAL) == [2050] * 5 + [700]
    robot.disconnect()
    assert servos.has_torque == [not cuts_the_torque] * 6


def test_the_leader_is_only_read(servos, arguments):
    leader = build_teleoperator("so101", arguments, None)
    leader.connect()
    servos.move_by_hand([3401] * 6)
    assert leader.get_action()["gripper.pos"] == 100
    leader.disconnect()
    assert servos.goals == [] and not any(servos.has_torque)


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda servos: servos.poke(3, LIMITS[0], 701), "elbow_flex .* another calibration"),
        (lambda servos: servos.poke(2, MODEL, 1284), r"shoulder_lift \(id 2\) .* no STS3215"),
        (lambda servos: setattr(servos, "is_silent", True), "shoulder_pan .* does not answer"),
    ],
)
def test_other_servos_are_refused_and_left_as_they_were(servos, arguments, spoil, problem):
    spoil(servos)
    registers = servos.registers
    robot = build_robot("so101", arguments | {"num_read_retries": 5})
    with pytest.raises(pfp.PfpError, match=problem):
        robot.connect()
    robot.disconnect()
    assert servos.registers == registers


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"id": None}, "Pass robot_args.id="),
        ({"id": "my_arn"}, "no calibration .*my_arn.json. Did you mean 'my_arm'"),
        ({"use_degree": False}, "Did you mean 'use_degrees'"),
        ({"use_degrees": "no"}, "use_degrees must be of the type bool"),
        ({"cameras": {"front": 0}}, "cameras.front must hold keys"),
        ({"cameras": {"front": CAMERA | {"type": "intelrealsense"}}}, "needs LeRobot's driver"),
        ({"cameras": {"front": CAMERA | {"rotation": 45}}}, "rotation must be"),
    ],
)
def test_a_wrong_key_is_named(arguments, change, advice):
    with pytest.raises(pfp.PfpError, match=advice):
        build_robot("so101", arguments | change)


def test_the_calibration_is_found_where_lerobot_keeps_it(servos, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_LEROBOT_CALIBRATION", raising=False)
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    file = tmp_path / "calibration/robots/so_follower/7.json"
    file.parent.mkdir(parents=True)
    servos.write_calibration(file)
    assert build_robot("so101", {"port": servos.port, "id": 7}).calibration["gripper"].range_max == 3401
    file.write_text(json.dumps({"shoulder_pan": {}}))
    with pytest.raises(pfp.PfpError, match="is not LeRobot's calibration"):
        build_robot("so101", {"port": servos.port, "id": 7})


@pytest.fixture
def camera(tmp_path):
    """A video of 32x16 pixels, whose left half is red and whose right half is blue."""
    cv2 = pytest.importorskip("cv2")
    bgr = np.zeros((16, 32, 3), np.uint8)
    bgr[:, :16, 2] = 255
    bgr[:, 16:, 0] = 255
    writer = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (32, 16))
    writer.write(bgr)
    writer.release()
    return CAMERA | {"index_or_path": str(tmp_path / "a.avi")}


def test_a_camera_is_rgb_turned_clockwise_and_never_stale(arguments, camera, monkeypatch):
    turned = camera | {"rotation": 90, "width": 16, "height": 32}
    robot = build_robot("so101", arguments | {"cameras": {"front": turned}})
    assert robot.observation_features["front"] == (32, 16, 3)
    robot.connect()
    monkeypatch.setattr("pfp.deploy.robot.so101.camera._OLDEST_FRAME", np.inf)
    np.testing.assert_allclose(robot.get_observation()["front"][[0, -1], 0], [[255, 0, 0], [0, 0, 255]], atol=10)
    monkeypatch.setattr("pfp.deploy.robot.so101.camera._OLDEST_FRAME", 0)
    assert robot.get_observation()["front"] is None
    robot.disconnect()


@pytest.mark.parametrize(
    ("change", "problem"),
    [({"width": 64}, "32x16 pixels, and not 64x16"), ({"fps": 60}, "30 frames a second, and not 60")],
)
def test_a_camera_that_does_not_do_as_asked_leaves_the_torque_off(servos, arguments, camera, change, problem):
    robot = build_robot("so101", arguments | {"cameras": {"front": camera | change}})
    with pytest.raises(pfp.PfpError, match=problem):
        robot.connect()
    assert not any(servos.has_torque)
