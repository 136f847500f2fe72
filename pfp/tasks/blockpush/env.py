"""Multimodal block pushing (Florence et al., 2021; Shafiullah et al., 2022), built anew in PyBullet."""

import os
from itertools import permutations, product
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.sim.base import Frame, Simulator, image_spaces, vector_spaces
from pfp.sim.completions import Completions, name_order

COLORS = {"red": (0.9, 0.15, 0.15, 1), "green": (0.15, 0.7, 0.2, 1)}
ORDERS = tuple(name_order(zip(*own, strict=True)) for own in product(permutations(COLORS), repeat=2))
# Where the pusher is and where it was last sent; the blocks; the targets; cosine and sine of 4 times each block's turn.
STATE_LAYOUT = (*["position:2"] * 6, "other:4")
AGENT_LAYOUT = ("position:2", "position:2")
VIEWS = {"front_image": (1.05, 0.0, 0.75), "side_image": (0.42, 0.75, 0.7)}
STEP = 0.03  # m, of an action of 1
NEAR = 0.05  # m, between the centres of a block and the target that it has entered

_START, _WORKSPACE = (0.3, -0.4), ((0.15, -0.5), (0.7, 0.5))
_HALF_SIDE, _ROD_RADIUS, _ROD_LENGTH, _FLANGE_HEIGHT = 0.02, 0.0127, 0.135, 0.145
_ARM_JOINTS, _FLANGE, _DOWN = range(1, 7), 6, (1, 0, 0, 0)
_READY = (-0.93, 0.3, -1.1, 0.0, 0.8, -0.93)  # rad: near the start, so that the solver finds the elbow-up pose.
_SUBSTEPS = 24  # Of PyBullet's 1/240 s.
_VIDEO_SIZE = 320


def _connect() -> Any:
    """PyBullet's C code prints its build time and arguments, which would be repeated by every worker."""
    kept = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        with Path(os.devnull).open("w") as nowhere:
            for stream in kept:
                os.dup2(nowhere.fileno(), stream)
            import pybullet
            from pybullet_utils.bullet_client import BulletClient

            return BulletClient(pybullet.DIRECT)
    finally:
        for stream, copy in kept.items():
            os.dup2(copy, stream)
            os.close(copy)


def draw_scene(generator: np.random.Generator) -> tuple[NDArray, NDArray, NDArray]:
    """The blocks' (2, 2) places and (2,) turns, and the targets' (2, 2) places."""
    while True:
        blocks = generator.uniform((0.3, -0.35), (0.5, -0.05), (2, 2))
        if abs(blocks[0, 0] - blocks[1, 0]) > 0.1:
            break
    targets = generator.permutation([(0.28, 0.2), (0.52, 0.2)]) + generator.uniform(-1, 1, (2, 2)) * (0.005, 0.0075)
    return blocks, generator.uniform(0, np.pi, 2), targets


class BlockPushEnv(Simulator):
    """An xArm holds a rod upright. It takes the (2,) move of the rod's target, from -1 to 1 in units of 3 cm.

    `agent_state` is the pusher's part of `state`. With `image_size`, it observes the `VIEWS`, which need no OpenGL.
    """

    def __init__(self, image_size: int | None) -> None:
        self._images = dict.fromkeys(VIEWS, (image_size, image_size)) if image_size else {}
        self.observation_space = spaces.Dict(
            {**vector_spaces({"state": (16,), "agent_state": (4,)}), **image_spaces(self._images)}
        )
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self._bullet: Any = None

    def _build(self) -> None:
        bullet = self._bullet = _connect()
        import pybullet_data

        bullet.setGravity(0, 0, -9.8)
        bullet.setPhysicsEngineParameter(deterministicOverlappingPairs=1)

        def box(half_sides: tuple, color: tuple, mass: float = 0.0, solid: bool = True, z: float = 0.0) -> int:
            shape = bullet.createCollisionShape(bullet.GEOM_BOX, halfExtents=half_sides) if solid else -1
            look = bullet.createVisualShape(bullet.GEOM_BOX, halfExtents=half_sides, rgbaColor=color)
            return bullet.createMultiBody(mass, shape, look, (0, 0, z))

        box((2, 2, 0.05), (0.85, 0.85, 0.82, 1), z=-0.051)
        self._blocks = [box((_HALF_SIDE,) * 3, color, mass=0.01) for color in COLORS.values()]
        pale = [(*(0.5 + 0.5 * value for value in color[:3]), 1) for color in COLORS.values()]
        self._zones = [box((NEAR, NEAR, 0.0005), color, solid=False) for color in pale]
        self._arm = bullet.loadURDF(
            str(Path(pybullet_data.getDataPath(), "xarm/xarm6_robot_white.urdf")), useFixedBase=True
        )
        joints: Any = _READY
        for _ in range(10):  # The solver takes small steps from where the arm is.
            for joint, angle in zip(_ARM_JOINTS, joints, strict=True):
                bullet.resetJointState(self._arm, joint, angle)
            joints = self._joints_for(np.array(_START))
        shape = bullet.createCollisionShape(bullet.GEOM_CYLINDER, radius=_ROD_RADIUS, height=_ROD_LENGTH)
        look = bullet.createVisualShape(
            bullet.GEOM_CYLINDER, radius=_ROD_RADIUS, length=_ROD_LENGTH, rgbaColor=(0.15, 0.15, 0.2, 1)
        )
        self._rod = bullet.createMultiBody(0.1, shape, look, (*_START, _FLANGE_HEIGHT - _ROD_LENGTH / 2), _DOWN)
        grip = bullet.JOINT_FIXED, (0, 0, 0), (0, 0, _ROD_LENGTH / 2), (0, 0, 0)
        bullet.createConstraint(self._arm, _FLANGE, self._rod, -1, *grip)
        bullet.setCollisionFilterPair(self._arm, self._rod, _FLANGE, -1, 0)
        self._place(np.array([(0.4, 0.0), (0.5, 0.0)]), np.zeros(2))
        self._drive(np.array(_START), np.array(_START))
        self._at_rest = bullet.saveState()

    def _joints_for(self, place: NDArray) -> Any:
        return self._bullet.calculateInverseKinematics(
            self._arm, _FLANGE, (*place, _FLANGE_HEIGHT), _DOWN, maxNumIterations=30, residualThreshold=1e-5
        )

    def _drive(self, before: NDArray, after: NDArray) -> None:
        """In a few hops, or the rod would strike the blocks and not push them."""
        bullet, hops = self._bullet, 4
        for place in np.linspace(before, after, hops + 1)[1:]:
            bullet.setJointMotorControlArray(
                self._arm, _ARM_JOINTS, bullet.POSITION_CONTROL, self._joints_for(place), positionGains=[0.2] * 6
            )
            for _ in range(_SUBSTEPS // hops):
                bullet.stepSimulation()

    def _place(self, places: NDArray, turns: NDArray) -> None:
        for block, place, turn in zip(self._blocks, places, turns, strict=True):
            rotation = self._bullet.getQuaternionFromEuler((0, 0, turn))
            self._bullet.resetBasePositionAndOrientation(block, (*place, _HALF_SIDE - 0.001), rotation)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        super().reset(seed=seed)
        if self._bullet is None:
            self._build()
        self._bullet.restoreState(self._at_rest)
        blocks, turns, self._targets = draw_scene(self.np_random)
        for zone, place in zip(self._zones, self._targets, strict=True):
            self._bullet.resetBasePositionAndOrientation(zone, (*place, 0), (0, 0, 0, 1))
        self._place(blocks, turns)
        self._sent, self._completions = np.array(_START), Completions(blocks)
        return self._observe(), {}

    def step(self, action: NDArray) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        before, self._sent = self._sent, np.clip(self._sent + STEP * np.clip(action, -1, 1), *_WORKSPACE)
        self._drive(before, self._sent)
        frame, names = self._observe(), list(COLORS)
        blocks = frame["state"][4:8].reshape(2, 2)
        is_near = np.linalg.norm(blocks[:, None] - self._targets, axis=-1) < NEAR
        outcome = self._completions.update(
            blocks, [(names[block], names[zone]) for block, zone in np.argwhere(is_near)]
        )
        return frame, float(outcome["success"]), outcome["success"], False, outcome

    def _observe(self) -> Frame:
        pusher, *blocks = (self._bullet.getBasePositionAndOrientation(body) for body in (self._rod, *self._blocks))
        turns = 4 * np.array([self._bullet.getEulerFromQuaternion(rotation)[2] for _, rotation in blocks])
        places = [pusher[0][:2], self._sent, *(place[:2] for place, _ in blocks), *self._targets]
        state = np.concatenate([*places, np.cos(turns), np.sin(turns)], dtype=np.float32)
        images = {key: self._picture(key, size) for key, (size, _) in self._images.items() if self.wants(key)}
        return {"state": state, "agent_state": state[:4].copy(), **images}

    def _picture(self, view: str, size: int) -> NDArray[np.uint8]:
        bullet = self._bullet
        aim = bullet.computeViewMatrix(VIEWS[view], (0.42, -0.05, 0), (0, 0, 1))
        lens = bullet.computeProjectionMatrixFOV(48, 1, 0.05, 4)
        pixels = bullet.getCameraImage(
            size, size, aim, lens, renderer=bullet.ER_TINY_RENDERER, flags=bullet.ER_NO_SEGMENTATION_MASK
        )[2]
        return np.array(pixels, np.uint8).reshape(size, size, 4)[..., :3].copy()

    def render(self) -> Any:
        return self._picture("front_image", _VIDEO_SIZE)

    def close(self) -> None:
        if self._bullet is not None:
            self._bullet.disconnect()
            self._bullet = None
