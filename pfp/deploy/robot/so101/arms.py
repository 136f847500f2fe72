"""The follower and the leader, with the interfaces of LeRobot's `Robot` and `Teleoperator`."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError, require_extra
from pfp.deploy.robot.so101.calibration import MOTORS, Unit, read_calibration, usual_folder
from pfp.deploy.robot.so101.camera import Camera, CameraConfig
from pfp.deploy.robot.so101.keys import config_from

_IDS = list(range(1, len(MOTORS) + 1))
_NAMES = [f"{motor}.pos" for motor in MOTORS]
_STS3215 = 777  # Its model number.
_BAUD_RATE = 1_000_000
_BUS_TIMEOUT = 0.05  # seconds
_RELEASE_RETRIES = 5
_MULTI_TURN_BIT = 16  # Of the register `phase`. With it, a position may leave 0 to 4095.
_MOTION_REGISTERS = {"return_delay_time": 0, "maximum_acceleration": 254, "acceleration": 254}
_GRIPPER_REGISTERS = {"max_torque_limit": 500, "protection_current": 250, "overload_torque": 25}  # Or it burns out.


@dataclass
class LeaderConfig:
    port: str
    id: str
    calibration_dir: str | None = None
    use_degrees: bool = True
    num_read_retries: int = 2


@dataclass
class FollowerConfig(LeaderConfig):
    cameras: dict = field(default_factory=dict)
    disable_torque_on_disconnect: bool = True
    position_p_coefficient: int = 16
    position_i_coefficient: int = 0
    position_d_coefficient: int = 32


class _Arm:
    """Six STS3215 servos on one serial port. `section` holds its keys, and `kind` is the folder of its calibration."""

    def __init__(self, config: LeaderConfig, section: str, kind: str) -> None:
        require_extra("pfp's driver of the SO-101", "so101", "rustypot")
        self.id = config.id
        self.calibration = read_calibration(Path(config.calibration_dir or usual_folder(kind)), config.id, section)
        self.action_features = dict.fromkeys(_NAMES, float)
        self._port = config.port
        self._read_retries = config.num_read_retries
        joint_unit: Unit = "degrees" if config.use_degrees else "-100 to 100"
        self._units: dict[str, Unit] = dict.fromkeys(MOTORS, joint_unit) | {"gripper": "0 to 100"}
        self._bus: Any = None

    def _open(self, stack: ExitStack) -> Any:
        """Return the bus, which `stack` closes, if the servos are the calibrated ones. Nothing is written to them."""
        import rustypot

        self._servo = rustypot.Sts3215PyController.definition()
        try:
            bus = rustypot.Bus(self._port, _BAUD_RATE, _BUS_TIMEOUT, dict.fromkeys(_IDS, self._servo))
        except OSError as error:
            raise PfpError(f"The port {self._port} cannot be opened: {error}.") from error
        stack.callback(bus.close)
        for number, (motor, calibration) in zip(_IDS, self.calibration.items(), strict=True):
            try:
                found = bus.read_register(number, "model_number", self._read_retries)
            except (RuntimeError, OSError) as error:
                raise PfpError(f"{motor} (id {number}) does not answer on {self._port}. Is its power on?") from error
            if found != _STS3215:
                raise PfpError(f"{motor} (id {number}) on {self._port} is no STS3215, but of the model {found}.")
            registers = ("homing_offset", "min_position_limit", "max_position_limit")
            held = [bus.read_register(number, register, self._read_retries) for register in registers]
            if held != [calibration.homing_offset, calibration.range_min, calibration.range_max]:
                raise PfpError(
                    f"{motor} on {self._port} holds another calibration than that of {self.id!r}, so its numbers mean "
                    "other poses. Is it the other arm's port, or was it calibrated again?"
                )
        return bus

    def _configure(self, bus: Any) -> None:
        """It needs the torque off."""
        for number in _IDS:
            _write(bus, number, _MOTION_REGISTERS)
            if (phase := bus.read_register(number, "phase")) & _MULTI_TURN_BIT:
                _write(bus, number, {"phase": phase & ~_MULTI_TURN_BIT})
            _write(bus, number, {"operating_mode": self._servo.operating_modes["position"]})

    def _pose(self) -> dict[str, Any]:
        ticks = self._bus.sync_read_register(_IDS, "present_position", self._read_retries)
        return {
            name: self.calibration[motor].value_of(position, self._units[motor])
            for name, motor, position in zip(_NAMES, MOTORS, ticks, strict=True)
        }


class SOFollower(_Arm):
    """It has the name of LeRobot's class, by which a robot's home is remembered."""

    name = "so_follower"

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.config = config_from(FollowerConfig, arguments, "robot_args")
        super().__init__(self.config, "robot_args", "robots/so_follower")
        self._cameras = {
            str(name): Camera(str(name), config_from(CameraConfig, keys, f"robot_args.cameras.{name}"))
            for name, keys in self.config.cameras.items()
        }
        self.observation_features = self.action_features | {name: view.shape for name, view in self._cameras.items()}
        self._opened = ExitStack()

    def connect(self) -> None:
        with ExitStack() as stack:
            bus = self._open(stack)
            for camera in self._cameras.values():
                stack.enter_context(camera.capturing())
            _set_torque(bus, False)
            try:
                self._configure(bus)
                gains = {f"{term}_coefficient": getattr(self.config, f"position_{term}_coefficient") for term in "pid"}
                for number in _IDS:
                    _write(bus, number, gains)
                _write(bus, _IDS[-1], _GRIPPER_REGISTERS)
            finally:
                _set_torque(bus, True)
            self._bus = bus
            self._opened = stack.pop_all()

    def get_observation(self) -> dict[str, Any]:
        return self._pose() | {name: camera.latest() for name, camera in self._cameras.items()}

    def send_action(self, action: Mapping[str, float]) -> Mapping[str, float]:
        goals = [self.calibration[motor].ticks_of(action[f"{motor}.pos"], self._units[motor]) for motor in MOTORS]
        self._bus.sync_write_register(_IDS, "goal_position", goals)
        return action

    def disconnect(self) -> None:
        with self._opened:
            bus = self._bus
            self._bus = None
            if bus is not None and self.config.disable_torque_on_disconnect:
                _set_torque(bus, False, _RELEASE_RETRIES)


class SOLeader(_Arm):
    name = "so_leader"

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.config = config_from(LeaderConfig, arguments, "teleop_args")
        super().__init__(self.config, "teleop_args", "teleoperators/so_leader")

    def connect(self) -> None:
        with ExitStack() as stack:
            bus = self._open(stack)
            _set_torque(bus, False)
            self._configure(bus)
            self._bus = bus
            stack.pop_all()

    def get_action(self) -> dict[str, float]:
        return self._pose()

    def disconnect(self) -> None:
        if self._bus is not None:
            self._bus.close()


def _write(bus: Any, number: int, values: Mapping[str, int]) -> None:
    for register, value in values.items():
        bus.write_register(number, register, value)


def _set_torque(bus: Any, is_on: bool, retries: int = 0) -> None:
    if failures := bus.set_torque(_IDS, is_on, retries):
        motors = ", ".join(MOTORS[number - 1] for number in sorted(failures))
        raise PfpError(f"The torque of {motors} could not be switched {'on' if is_on else 'off'}.")
