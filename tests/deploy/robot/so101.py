"""Demonstrations for an SO-101, and its keys on emulated servos."""

import numpy as np

import pfp
from tests.lerobot_package.servos import MOTORS, RANGE

NAMES = [f"{motor}.pos" for motor in MOTORS]
FOLDED = [2050, 900, 3200, 2800, 2050, 900]
RAISED = np.array([2050, 1600, 2500, 2400, 2050, 1200])
SMALL = ["task=real", "backbone=state", "denoiser.width=32", "model.steps=2"]


def record_demonstrations(path, in_degrees=True):
    """They begin with the arm raised, and are read off its encoders as LeRobot's driver does."""
    rng = np.random.default_rng(0)
    with pfp.Recorder(path, 30, names={"observation.state": NAMES, "action": NAMES}) as recorder:
        for _ in range(8):
            start = RAISED + rng.integers(-20, 20, 6)
            ticks = np.linspace(start, start + np.array([500, 500, -500, -400, 400, 800]), 41).round()
            percent = (ticks - RANGE[0]) / (RANGE[1] - RANGE[0]) * 100
            poses = (ticks - np.mean(RANGE)) * 360 / 4095 if in_degrees else 2 * percent - 100
            poses[:, -1] = percent[:, -1]
            for step in range(40):
                recorder.add({"observation.state": poses[step]}, poses[step + 1])
            recorder.end_episode()
    return path


def arguments_of(servos, folder, arm_id="my_arm"):
    """Calibrate it, and return the keys that LeRobot's own commands would need too."""
    servos.write_calibration(folder / f"{arm_id}.json")
    return {"port": servos.port, "id": arm_id, "calibration_dir": str(folder)}
