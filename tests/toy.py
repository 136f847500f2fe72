"""A toy simulator. Workers import this file, so it imports no torch."""

import os
import signal
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
from gymnasium import spaces

from pfp.core.columns import ColumnDescription, DataDescription, Entry, Fact
from pfp.sim.base import Simulator
from pfp.tasks.base import SimulatedTask


def bare_description(action_size):
    """Describe a hand-made model, of whose data nothing is known."""
    action = ColumnDescription("action", Fact("vector", "format"), (action_size,), (Entry(),) * action_size)
    recorded = {
        "whole_actions": False,
        "largest_action_steps": None,
        "largest_steps": {},
        "starts": {},
        "sensors": {},
        "cameras": {},
    }
    columns = DataDescription((), action, Fact(0, "format")).to_json()
    return {"ensemble": False, "trained_on": [], "recorded": recorded, "data_description": columns}


def start_of(seed):
    return np.random.default_rng(seed).uniform(-0.05, 0.05)


class ReachEnv(Simulator):
    """A point on a line goes where the action says, and succeeds at either end.

    If `unfair`, seeds that are multiples of 3 never succeed. `faults` maps seeds to a way to go wrong: "reset" raises
    in `reset`, and "raise", "exit" and "hang" happen at the second step.
    """

    def __init__(self, faults=(), unfair=False):
        self.observation_space = spaces.Dict({"state": spaces.Box(-np.inf, np.inf, (1,), np.float32)})
        self.action_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.faults = dict(faults)
        self.unfair = unfair

    def reset(self, *, seed=None, options=None):
        if self.faults.get(seed) == "reset":
            raise RuntimeError("no path to the start pose")
        self.seed = seed
        self.x = start_of(seed)
        self.steps = 0
        self.over = False
        return {"state": np.float32([self.x])}, {}

    def step(self, action):
        assert not self.over, "stepped after the end"
        self.steps += 1
        fault = self.faults.get(self.seed) if self.steps == 2 else None
        if fault == "raise":
            raise ZeroDivisionError("unstable physics")
        if fault == "exit":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "hang":
            time.sleep(1000)
        self.x = float(action[0])
        self.over = abs(self.x) >= 0.9 and not (self.unfair and self.seed % 3 == 0)
        outcome = {"success": self.over, "score": float(self.over), "start": start_of(self.seed), "end": self.x}
        frame = {"state": np.float32([self.x])} if self.wants("state") else {}
        return frame, float(self.over), self.over, False, outcome

    def render(self):
        picture = np.zeros((16, 64, 3), np.uint8)
        picture[:, int(np.clip(32 + 30 * self.x, 0, 63))] = 255
        return picture


@dataclass(frozen=True)
class ReachTask(SimulatedTask):
    faults: tuple = ()
    unfair: bool = False

    name = "reach"
    control_hz = 10
    max_steps = 12
    metric = "success_rate"
    obs_presets = {"state": ("state",)}  # noqa: RUF012
    state_key = "state"
    state_layout = ("position:1",)
    action_layout = ("position:1",)
    position_unit = "m"
    replay_tolerance = 0.001
    packages = ()

    def env_factory(self, keys=(), videos=False):
        return partial(ReachEnv, self.faults, self.unfair)

    def expert(self, seed):
        """Goes left or right at random, so the start does not tell which."""
        step = np.random.default_rng([seed, 1]).choice([-0.2, 0.2])
        return lambda frame: np.float32(frame["state"] + step)


@dataclass(frozen=True)
class RightwardTask(ReachTask):
    """Its expert goes right from anywhere, and so can correct a policy."""

    name = "rightward"
    expert_corrects = True

    def expert(self, seed):
        return lambda frame: np.float32(frame["state"] + 0.2)
