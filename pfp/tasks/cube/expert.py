"""A scripted expert for cube stacking."""

from types import SimpleNamespace

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.sim.base import Frame
from pfp.sim.robosuite.startup import global_numpy_seed
from pfp.tasks.cube.env import (
    CUBE_YAWS,
    GOAL_HEIGHTS,
    GRIPPER_CLOSURE,
    GRIPPER_CONTACT,
    GRIPPER_POSITION,
    GRIPPER_YAW,
    SUCCESS_RADIUS,
    cube_positions,
)

_STACK_XY = (0.425, 0.0)  # m
_CLEAR_HEIGHT = 0.12  # m. A gripper above this has let go of the bottom cube.
_NOISE = 0.05
_NOISE_MASK = (1, 1, 1, 1, 0)  # The gripper's closure gets no noise.


class CubeExpert:
    """OGBench's Markov oracle, pointed at the bottom cube and then at the top one, with a little noise."""

    def __init__(self, seed: int) -> None:
        from ogbench.manipspace.oracles.markov.cube_markov import CubeMarkovOracle

        self._rng = np.random.default_rng([seed, 1])
        self._bottom_is_done = False
        # All that the oracle asks of an env is where to go when it has finished, which is never reached here.
        above_stack = [*_STACK_XY, 0.3]
        stand_in_env = SimpleNamespace(unwrapped=SimpleNamespace(_arm_sampling_bounds=[above_stack, above_stack]))
        self._oracle = CubeMarkovOracle(env=stand_in_env, min_norm=0.1)
        with global_numpy_seed(0):
            self._oracle.reset(None, None)

    def __call__(self, frame: Frame) -> NDArray:
        state = frame["state"].astype(np.float64)
        cube = self._choose_cube(state)
        action = self._oracle_action(state, cube)
        noise = self._rng.normal(0, _NOISE, len(_NOISE_MASK)) * _NOISE_MASK
        return np.clip(action + noise, -1, 1).astype(np.float32)

    def _choose_cube(self, state: NDArray) -> int:
        """Choose the bottom cube until it is in place and released, and then the top one."""
        bottom = int(state[GOAL_HEIGHTS].argmin())
        bottom_error = np.linalg.norm(cube_positions(state)[bottom] - _target_of(state, bottom))
        _, _, gripper_height = state[GRIPPER_POSITION]
        is_released = self._bottom_is_done or gripper_height > _CLEAR_HEIGHT
        self._bottom_is_done = bool(bottom_error <= SUCCESS_RADIUS / 2 and is_released)
        return 1 - bottom if self._bottom_is_done else bottom

    def _oracle_action(self, state: NDArray, cube: int) -> NDArray:
        """Show the oracle a scene with this one cube, and return its (5,) action."""
        gripper_yaw = _angle_of(state[GRIPPER_YAW])
        yaws_times_four = rearrange(state[CUBE_YAWS], "(cube cos_sin) -> cube cos_sin", cos_sin=2)
        cube_yaw = _angle_of(yaws_times_four[cube]) / 4
        self._oracle._final_yaw = gripper_yaw
        info = {
            "proprio/effector_pos": state[GRIPPER_POSITION],
            "proprio/effector_yaw": [gripper_yaw],
            "proprio/gripper_opening": state[GRIPPER_CLOSURE],
            "proprio/gripper_contact": state[GRIPPER_CONTACT],
            "privileged/target_block": 0,
            "privileged/block_0_pos": cube_positions(state)[cube],
            "privileged/block_0_yaw": [cube_yaw],
            "privileged/target_block_pos": _target_of(state, cube),
            "privileged/target_block_yaw": [cube_yaw],  # The task does not mind how a cube is turned.
        }
        return self._oracle.select_action(None, info)


def _target_of(state: NDArray, cube: int) -> NDArray:
    return np.array([*_STACK_XY, state[GOAL_HEIGHTS][cube]])


def _angle_of(cos_and_sin: NDArray) -> float:
    cos, sin = cos_and_sin
    return np.arctan2(sin, cos)
