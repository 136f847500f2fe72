"""Each of LeRobot's leader arms against the unit that pfp assumes of it. None is connected."""

import pytest

import pfp
from pfp.deploy.robot.finding import build_teleoperator
from pfp.deploy.robot.known_robots import KNOWN_LEADERS, arms_of, unit_of_teleoperator
from tests.lerobot_package.test_robot_types import PORT, both, without_makers_libraries

pytestmark = pytest.mark.lerobot
WITHOUT_JOINTS = {"composite", "gamepad", "keyboard", "keyboard_ee", "keyboard_rover", "phone"}
SETTINGS = [
    *((kind, PORT) for kind in ("so101_leader", "koch_leader", "omx_leader", "openarm_leader", "openarm_mini")),
    *((kind, both(PORT)) for kind in ("bi_so_leader", "bi_openarm_leader", "bi_openarm_mini")),
    *((kind, {**PORT, "use_degrees": False}) for kind in ("so101_leader", "openarm_mini")),
]


@pytest.fixture(scope="module", autouse=True)
def _every_type_imported():
    with pytest.raises(pfp.PfpError, match="so101_leader"):
        build_teleoperator("so101_laeder", {}, None)


def test_every_type_that_gives_joints_is_known():
    from lerobot.teleoperators import TeleoperatorConfig

    types = {kind.replace("so100", "so").replace("so101", "so") for kind in TeleoperatorConfig.get_known_choices()}
    assert types - WITHOUT_JOINTS == set(KNOWN_LEADERS)


@pytest.mark.parametrize(("kind", "settings"), SETTINGS)
def test_its_unit_is_that_of_its_motors(kind, settings, tmp_path):
    with without_makers_libraries():
        leader = build_teleoperator(kind, {**settings, "calibration_dir": str(tmp_path)}, None)
    motors = [motor for arm in arms_of(leader).values() for name, motor in arm.bus.motors.items() if name != "gripper"]
    units = {"deg" if motor.norm_mode.name == "DEGREES" else "percent" for motor in motors}
    assert units == {unit_of_teleoperator(leader)}
