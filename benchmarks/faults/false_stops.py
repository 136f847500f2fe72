"""Whether `pfp run` stops a healthy robot: each episode on a simulator that it must take for a real one.

So the units and cameras are checked, the readings are watched, and the arm is moved to its start and home again.

    python -m benchmarks.faults.false_stops RUN EPISODES [KEY=VALUE ...]
"""

import logging
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from unittest import mock

import numpy as np
import torch

import pfp
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.clock import Clock
from pfp.deploy.robot.wiring import Wiring
from pfp.runs.description import build_task
from pfp.tasks.base import FIRST_REPORT_SEED


class SimulatedClock(Clock):
    """Time passes only between two steps, since the simulator is slower than the robot that it stands for."""

    time = 0.0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds

    def wait(self, call, seconds):
        return bool(wait([call]).done)


class SimulatorAsRobot:
    """It goes on moving after its episode, and draws no new pictures from then on."""

    def __init__(self, model):
        self.task = build_task(model)
        self._spec = model.spec
        self._wiring = Wiring(PolicyFacts.of(model), {})
        self._thread = ThreadPoolExecutor(1)  # OpenGL stays in one.
        self._env = self._thread.submit(self.task.env_factory(model.spec.raw_keys)).result()
        self.observation_features = self._wiring.features(
            {key: space.shape for key, space in self._env.observation_space.items()}
        )
        self.action_features = dict.fromkeys(self._wiring.commands, float)

        self.outcome = {"success": False}
        self.is_released = False

    def connect(self):
        self.is_released = False

    def disconnect(self):
        self.is_released = True

    def close(self):
        self._thread.submit(self._env.close).result()

    def begin_episode(self, seed):
        self._env.wanted_keys = self._spec.raw_keys
        self._frame, _ = self._thread.submit(self._env.reset, seed=seed).result()
        self.outcome = {"done": False, "success": False}
        self._steps = 0

    def get_observation(self):
        return self._wiring.readings(self._frame)

    def send_action(self, action):
        frame, _, is_done, _, info = self._thread.submit(self._env.step, np.float32(list(action.values()))).result()
        self._frame = {**self._frame, **frame}
        self._info = {"done": is_done, "success": bool(info["success"])}

    def episode_outcome(self):
        self._steps += 1
        self.outcome = {**self._info, "done": self._info["done"] or self._steps >= self.task.max_steps}
        if self.outcome["done"]:
            self._env.wanted_keys = [vector.key for vector in self._spec.vectors]
        return self.outcome


def main(run, episodes, *keys):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", pfp.RangeWarning)
    logging.disable(logging.WARNING)
    model = pfp.load(run)
    robot = SimulatorAsRobot(model)
    successes = 0
    stops = 0
    released = 0
    with mock.patch("pfp.deploy.robot.run.Clock", SimulatedClock), mock.patch("pfp.load", return_value=model):
        for seed in range(FIRST_REPORT_SEED, FIRST_REPORT_SEED + int(episodes)):
            try:
                pfp.drive(robot, [f"checkpoint={run}", f"first_seed={seed}", "paced=false", *keys])
            except pfp.PfpError as error:
                print(f"Seed {seed}: {error}", flush=True)
                stops += 1
            successes += robot.outcome["success"]
            released += robot.is_released
    robot.close()
    print(f"Of {episodes} episodes, {successes} succeed, {stops} are stopped, and {released} are released.")


if __name__ == "__main__":
    main(*sys.argv[1:])
