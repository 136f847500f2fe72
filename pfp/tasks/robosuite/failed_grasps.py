"""Starts of Square that look like a policy's failed grasp, from which the expert shows how to recover.

Lengths are in metres, in the world frame.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.geometry.poses import pack_pose, unpack_pose
from pfp.sim.base import Frame
from pfp.sim.scene_cameras import Rendering
from pfp.tasks.robosuite.env import CloudSettings, TabletopEnv
from pfp.tasks.robosuite.scenes import Scene

_TRAVEL_STEPS = 16
_SETTLING_STEPS = 6
_SINKING_STEPS = 8
_TRAVEL_HEIGHT = 0.06  # Above the handle. The gripper comes no lower until it is over its place.
_LARGEST_TURN = 1.1  # rad, from the yaw of a good grasp.
_LARGEST_YAW = 1.5  # rad. From further round, the wrist meets its limit before the nut is square with the peg.
_SHARE_LANDED_ASKEW = 0.6


@dataclass(frozen=True)
class _FailedGrasp:
    """Where the gripper is, measured from the handle, and whether it is open."""

    sideways_std: float
    heights: tuple[float, float]
    openness: float


_LANDED_ASKEW = _FailedGrasp(sideways_std=0.015, heights=(0.0, 0.02), openness=1.0)
_EMPTY_HANDED = _FailedGrasp(sideways_std=0.05, heights=(0.05, 0.16), openness=0.0)


class FailedGraspEnv(TabletopEnv):
    """Square, whose `reset` leaves the gripper in a mishap in a `share` of the episodes. The seed decides which.

    The way there is no part of the episode, so a policy that imitates the episode does not learn to go wrong.
    `reset`'s option `mishaps` replaces the share for one episode.
    """

    def __init__(self, scene: Scene, rendering: Rendering, cloud: CloudSettings, share: float) -> None:
        super().__init__(scene, rendering, cloud)
        self._share = share

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        frame, info = super().reset(seed=seed, options=options)
        share = (options or {}).get("mishaps", self._share)
        if share == 0 or self.np_random.random() >= share:
            return frame, info
        for target in self._draw_targets(frame):
            self._command(target)
        return self._observe(), info

    def _draw_targets(self, frame: Frame) -> list[NDArray]:
        """Return the 10-D target pose of each step on the way from an episode's usual first `frame` into a mishap."""
        from pfp.tasks.robosuite.experts import SquareExpert, pointing_down  # They import SciPy, which loads slowly.

        rng = self.np_random
        mishap = _LANDED_ASKEW if rng.random() < _SHARE_LANDED_ASKEW else _EMPTY_HANDED
        start, start_rotation, _ = unpack_pose(frame["robot_state"])
        handle, grasp_yaw = SquareExpert.grasp_of(frame["nut_pose"], start_rotation)
        handle[2] -= self._scene.drop_height  # The nut has yet to fall.
        sideways = rng.normal(0, mishap.sideways_std, 2)
        height = rng.uniform(*mishap.heights)
        place = handle + np.append(sideways, height)
        above = handle + np.append(sideways, max(height, _TRAVEL_HEIGHT))
        yaw = np.clip(grasp_yaw + rng.uniform(-_LARGEST_TURN, _LARGEST_TURN), -_LARGEST_YAW, _LARGEST_YAW)

        targets = []
        for progress in np.linspace(0, 1, _TRAVEL_STEPS):
            position = start + progress * (above - start)
            targets.append(pack_pose(position, pointing_down(progress * yaw), mishap.openness))
        targets += [targets[-1]] * _SETTLING_STEPS
        return targets + [pack_pose(place, pointing_down(yaw), mishap.openness)] * _SINKING_STEPS
