"""`pfp.improve(robot=)`, with a made-up arm, leader and operator."""

from unittest import mock

import pytest

import pfp
from pfp.deploy.robot import fitting
from pfp.runs.bundle import model_hash
from tests.commands import train
from tests.deploy.robot.arm import STATE, Arm, record_demonstrations
from tests.deploy.robot.keyboard import END, HAND_BACK, TAKE_OVER, keyboard

pytestmark = pytest.mark.filterwarnings("ignore::pfp.RangeWarning")


def test_an_operators_corrections_are_trained_on_once_the_arm_is_released(tmp_path):
    demos = record_demonstrations(tmp_path / "demos.zarr")
    small = ["backbone=state", f"obs_keys=[{STATE}]", "denoiser.width=16", "model.steps=2", "max_duration=2ba"]
    source = train(tmp_path / "mine", "task=real", f"data_path={demos}", *small)
    keys = {2: TAKE_OVER, 8: HAND_BACK, 11: END}

    def press_keys(readings):
        if key := keys.pop(len(arm.sent) + 1, None):
            press(key)
        return readings

    arm = Arm(press_keys)
    rounds = ["run_name=mine", "out_name=better", f"ckpt_dir={tmp_path}", "rounds=1", "episodes=1"]
    driving = ["teleop=tests.deploy.robot.arm:Leader", "background=false", "max_change=100"]
    with (
        keyboard() as press,
        mock.patch.object(fitting, "_TIMEOUT", 60.0),  # A busy machine must cause no fault.
        mock.patch("builtins.input", return_value="y"),
    ):
        played = pfp.improve([*rounds, *driving], robot=arm)["rounds"][1]["played"]
    assert arm.events == ["connect", "disconnect"]
    assert (played["episodes"], played["corrected_steps"], played["steps"]) == (1, 6, 11)
    assert model_hash(pfp.load(tmp_path / "better")) != model_hash(pfp.load(source))
