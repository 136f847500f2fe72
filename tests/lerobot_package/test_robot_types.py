"""Each of LeRobot's types of robot against what pfp assumes of it. None is connected."""

import inspect
import pkgutil
import sys
from contextlib import ExitStack, contextmanager
from importlib import import_module
from unittest import mock

import pytest

from pfp.deploy.robot.finding import build_robot, require_interface
from pfp.deploy.robot.known_robots import KNOWN_ROBOTS, arms_of, known_as, torque_switches

pytestmark = pytest.mark.lerobot
PORT = {"port": "/nonexistent"}


def both(arm):
    return {"left_arm_config": arm, "right_arm_config": {**arm, "port": "/nonexistent2"}}


OPEN_ARM = {**PORT, "use_velocity_and_torque": True}
SETTINGS = {
    **dict.fromkeys(
        ["so100_follower", "so101_follower", "koch_follower", "omx_follower", "hope_jr_arm", "lekiwi"], PORT
    ),
    **dict.fromkeys(["rebot_b601_follower", "yam_follower"], PORT),
    **dict.fromkeys(["bi_so_follower", "bi_rebot_b601_follower", "bi_yam_follower"], both(PORT)),
    "hope_jr_hand": {**PORT, "side": "left"},
    "openarm_follower": OPEN_ARM,
    "bi_openarm_follower": both(OPEN_ARM),
    "lekiwi_client": {"remote_ip": "127.0.0.1"},
    "earthrover_mini_plus": {},
    "unitree_g1": {},
}


@contextmanager
def without_makers_libraries():
    """They are needed only to connect."""
    checks = [
        module
        for name, module in sys.modules.items()
        if name.startswith("lerobot.") and "require_package" in vars(module)
    ]
    with ExitStack() as stack:
        for module in checks:
            stack.enter_context(mock.patch.object(module, "require_package"))
        yield


@pytest.fixture(params=SETTINGS)
def robot(request, tmp_path):
    with without_makers_libraries():
        yield build_robot(request.param, {**SETTINGS[request.param], "calibration_dir": str(tmp_path)})


@pytest.fixture(scope="module", autouse=True)
def lerobots_classes():
    from lerobot import robots

    for module in pkgutil.walk_packages(robots.__path__, "lerobot.robots."):
        if module.name.count(".") == 2:
            import_module(module.name)
    return [robot for robot in robots.Robot.__subclasses__() if robot.__module__.startswith("lerobot.")]


def test_every_type_is_known_and_tried(lerobots_classes):
    from lerobot.robots import RobotConfig

    assert {robot.name for robot in lerobots_classes} == set(KNOWN_ROBOTS)
    types = {
        name for name, config in RobotConfig.get_known_choices().items() if config.__module__.startswith("lerobot.")
    }
    assert types == {*SETTINGS, "sim"}  # That one needs a server to be built.


def test_each_command_has_a_meaning_and_each_target_a_reading(robot):
    require_interface(robot)
    known = known_as(robot)
    for name in robot.action_features:
        assert bool(known.meaning_of(name)) != known.is_inert_at_zero(name), name
        assert known.meaning_of(name) != "target" or name in robot.observation_features
    assert set(inspect.signature(robot.connect).parameters) <= {"calibrate"}


def test_its_unit_is_that_of_its_motors(robot):
    unit = known_as(robot).unit_of(robot)
    for arm in arms_of(robot).values():
        motors = getattr(getattr(arm, "bus", None), "motors", {})
        modes = {
            motor.norm_mode.name for name, motor in motors.items() if "gripper" not in name and "wheel" not in name
        }
        assert {"deg" if mode == "DEGREES" else "percent" for mode in modes} <= {unit}
        assert hasattr(arm.config, "use_degrees") == (known_as(robot).unit_without_degrees is not None)


def test_its_torque_switch_is_the_one_that_disconnecting_reads(robot):
    sources = [inspect.getsource(type(arm).disconnect) for arm in arms_of(robot).values()]
    assert bool(torque_switches(robot)) == all(
        "self.config.disable_torque_on_disconnect" in source for source in sources
    )
    assert known_as(robot).stands_by_torque == ("zero_torque" in sources[0])


def test_a_g1_that_walks_has_sticks_and_buttons():
    from lerobot.robots.unitree_g1.g1_utils import REMOTE_AXES, REMOTE_BUTTONS, default_remote_input

    known = KNOWN_ROBOTS["unitree_g1"]
    assert {known.meaning_of(name) for name in REMOTE_AXES} == {"speed"}
    assert all(map(known.is_inert_at_zero, REMOTE_BUTTONS)) and set(default_remote_input().values()) == {0}
