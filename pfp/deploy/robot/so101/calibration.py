"""The file of `lerobot-calibrate`, and the units that it gives a servo's ticks."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pfp.core.errors import PfpError, suggest
from pfp.core.storage import read_json

MOTORS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")  # Their ids are 1 to 6.
Unit = Literal["degrees", "-100 to 100", "0 to 100"]

_LAST_TICK = 4095


@dataclass(frozen=True)
class MotorCalibration:
    """One servo's, in ticks. A `drive_mode` of 1 reverses its percentages, but not its degrees."""

    id: int
    drive_mode: int
    homing_offset: int
    range_min: int
    range_max: int

    def value_of(self, ticks: int, unit: Unit) -> float:
        if unit == "degrees":
            return (ticks - (self.range_min + self.range_max) / 2) * 360 / _LAST_TICK
        share = (min(self.range_max, max(self.range_min, ticks)) - self.range_min) / (self.range_max - self.range_min)
        if unit == "0 to 100":
            return 100 - share * 100 if self.drive_mode else share * 100
        return 100 - share * 200 if self.drive_mode else share * 200 - 100

    def ticks_of(self, value: float, unit: Unit) -> int:
        """A goal stays inside the calibrated range, as the servo itself would hold it."""
        if unit == "degrees":
            ticks = value * _LAST_TICK / 360 + (self.range_min + self.range_max) / 2
        else:
            if unit == "0 to 100":
                share = (100 - value if self.drive_mode else value) / 100
            else:
                share = (100 - value if self.drive_mode else value + 100) / 200
            ticks = share * (self.range_max - self.range_min) + self.range_min
        return min(self.range_max, max(self.range_min, int(ticks)))


def usual_folder(kind: str) -> Path:
    """Return where LeRobot keeps the calibrations of a `kind` of device, such as `robots/so_follower`."""
    hub_home = os.environ.get("HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    home = os.environ.get("HF_LEROBOT_HOME", Path(hub_home, "lerobot"))
    return Path(os.environ.get("HF_LEROBOT_CALIBRATION", Path(home, "calibration")), kind)


def read_calibration(folder: Path, arm_id: str, section: str) -> dict[str, MotorCalibration]:
    """`section` holds the arm's keys."""
    file = folder.expanduser() / f"{arm_id}.json"
    if not file.is_file():
        others = [other.stem for other in file.parent.glob("*.json")]
        raise PfpError(
            f"There is no calibration {file}. {suggest(arm_id, others) + ' ' if others else ''}Copy the one that "
            f"`lerobot-calibrate` wrote before the demonstrations, or name its folder with {section}.calibration_dir=."
        )
    stored = read_json(file)
    try:
        calibration = {motor: MotorCalibration(**stored[motor]) for motor in MOTORS}
    except (KeyError, TypeError) as error:
        raise PfpError(f"{file} is not LeRobot's calibration of an SO-100 or SO-101 ({error!r}).") from error
    for motor, entry in calibration.items():
        if not all(isinstance(value, int) for value in vars(entry).values()) or entry.range_min >= entry.range_max:
            raise PfpError(f"In {file}, {motor} must have whole numbers, and a range_min below its range_max.")
    return calibration
