"""Subclasses of LeRobot's Robot. It finds each class by the name of its config."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from lerobot.robots import Robot, RobotConfig

from pfp.tasks.pusht.env import PushTEnv
from tests.deploy.robot.arm import Arm

PUSHT_STATE = ["x.pos", "y.pos", "block_x", "block_y", "block_angle"]


class Ready(Robot):
    is_connected = False
    is_calibrated = True

    def connect(self, calibrate=True):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def calibrate(self):
        raise AssertionError("Calibrating moves the arm.")

    def configure(self):
        pass


@RobotConfig.register_subclass("pusher")
@dataclass
class PusherConfig(RobotConfig):
    pass


class Pusher(Ready):
    config_class = PusherConfig
    name = "pusher"
    is_simulated = True
    observation_features = dict.fromkeys(reversed(PUSHT_STATE), float)
    action_features = dict.fromkeys(["y.pos", "x.pos"], float)

    def begin_episode(self, seed):
        self.env = PushTEnv()
        self.frame, _ = self.env.reset(seed=seed)
        return {}

    def get_observation(self):
        return dict(zip(PUSHT_STATE, self.frame["state"].tolist(), strict=True))

    def send_action(self, action):
        self.frame, _, self.done, _, self.info = self.env.step(np.float32([action["x.pos"], action["y.pos"]]))
        return action

    def episode_outcome(self):
        return {"done": self.done, "success": self.info["success"], "score": self.info["score"]}


@RobotConfig.register_subclass("two_motors")
@dataclass
class TwoMotorsConfig(RobotConfig):
    log: str = ""


class TwoMotors(Ready):
    config_class = TwoMotorsConfig
    name = "two_motors"
    observation_features = Arm().observation_features
    action_features = Arm().action_features

    def __init__(self, config):
        super().__init__(config)
        self.config = config
        self.cameras = {}
        self.arm = Arm()

    def get_observation(self):
        return self.arm.get_observation()

    def send_action(self, action):
        sent = self.arm.send_action(action)
        Path(self.config.log).write_text(json.dumps(self.arm.sent))
        return sent
