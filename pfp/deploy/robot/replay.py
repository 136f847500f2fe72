"""A recording behind the interface of LeRobot's `Robot`, to rehearse a policy that has no simulator."""

import math
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.columns import listed
from pfp.core.daemon import DaemonWorker
from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.data.episodes import Episodes
from pfp.data.kinds import require_observable
from pfp.deploy.robot.wiring import Wiring
from pfp.geometry.rotations import written_near

_BLOCK_STEPS = 32  # A thread decodes the next so many while these are played.


class ReplayedRobot:
    """It shows the recorded steps in turn, whatever it is sent, and measures how far that is from the recorded actions.

    Args:
        episodes: With the columns of `spec`, in its order of entries.
    """

    is_calibrated = True
    is_simulated = True

    def __init__(self, episodes: Episodes, spec: Spec, wiring: Wiring) -> None:
        self._episodes = episodes
        self._spec = spec
        self._wiring = wiring
        columns = {key: episodes.require(key) for key in (*spec.raw_keys, spec.action_key)}
        require_observable(spec, columns, str(episodes.path))
        if (size := math.prod(columns[spec.action_key].shape)) != spec.action_size:
            raise PfpError(f"{episodes.path} has actions of {size} numbers, and the policy gives {spec.action_size}.")
        self._keys = list(columns)
        self.observation_features = wiring.features({key: column.shape for key, column in columns.items()})
        self.action_features = dict.fromkeys(wiring.commands, float)
        self._reader = DaemonWorker("pfp-replay")
        self._blocks: dict[int, Future[dict[str, NDArray]]] = {}
        self._episode = -1
        self._step = 0
        self._squared_errors = np.zeros(spec.action_size)
        self._compared_steps = 0

    def connect(self, calibrate: bool = True) -> None:
        """There is nothing to open."""

    def disconnect(self) -> None:
        self._blocks = {}

    def begin_episode(self, seed: int) -> dict[str, Any]:
        """Go to the next episode. Its last frame stands in for a goal."""
        self._episode += 1
        self._blocks = {}
        self._step = 0
        goal = self._frame(self._length - 1) if self._spec.goal else None
        return {"goal": goal, "instruction": self._episodes.episode_metadata(self._episode).get("instruction")}

    def get_observation(self) -> dict[str, Any]:
        return self._wiring.readings(self._frame(self._step))

    def send_action(self, action: Mapping[str, float]) -> Mapping[str, float]:
        recorded = self._frame(min(max(0, self._step + self._spec.action_offsets[0]), self._length - 1))
        sent = np.array([action[name] for name in self._wiring.commands])
        near = written_near(recorded[self._spec.action_key].ravel().astype(float), sent, self._spec.action_parts)
        self._squared_errors += np.square(sent - near)
        self._compared_steps += 1
        self._step += 1
        return action

    def episode_outcome(self) -> dict[str, Any]:
        return {"done": self._step >= self._length}

    def summary(self) -> str:
        errors = np.sqrt(self._squared_errors / max(1, self._compared_steps))
        by_name = [f"{name} {error:.3g}" for name, error in zip(self._wiring.commands, errors, strict=True)]
        return (
            f"{self._compared_steps} recorded steps were replayed, which cannot show a success. The commands differed "
            f"from the recorded ones by (RMS) {listed(by_name, most=16)}."
        )

    @property
    def _length(self) -> int:
        return int(self._episodes.lengths[self._episode])

    def _frame(self, step: int) -> dict[str, NDArray]:
        block, row = divmod(step, _BLOCK_STEPS)
        self._blocks = {number: frames for number, frames in self._blocks.items() if abs(number - block) <= 1}
        for number in (block, block + 1):
            if number not in self._blocks and number * _BLOCK_STEPS < self._length:
                self._blocks[number] = self._reader.submit(self._read, self._episode, number * _BLOCK_STEPS)
        return {key: rows[row] for key, rows in self._blocks[block].result().items()}

    def _read(self, episode: int, start: int) -> dict[str, NDArray]:
        stop = min(start + _BLOCK_STEPS, int(self._episodes.lengths[episode]))
        return {key: self._episodes.read(key, episode, start, stop) for key in self._keys}
