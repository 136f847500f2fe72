"""The simulator of `task=aloha`. It steps gym-aloha's model itself, since that package renders three images a step."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.sim.base import Frame, Simulator, StepResult, image_spaces, vector_spaces
from pfp.sim.scene_cameras import Rendering, SceneCameras
from pfp.tasks.aloha import scene
from pfp.tasks.aloha.outcomes import JUDGES, Contacts

CONTROL_HZ = 50


class AlohaEnv(Simulator):
    """Two arms at a table, in the scene `transfer_cube` or `insertion`.

    It observes `agent_state` (14,), `state`, which adds each object's pose, and the images of `rendering`. An action
    is the (14,) targets of `agent_state`.
    """

    def __init__(self, scene_name: str, rendering: Rendering) -> None:
        state_size = scene.ACTION_SIZE + scene.POSE_SIZE * len(scene.START_BOXES[scene_name])
        vectors = vector_spaces({"state": (state_size,), "agent_state": (scene.ACTION_SIZE,)})
        self.observation_space = spaces.Dict(vectors | image_spaces(rendering.images))
        self.action_space = spaces.Box(-np.pi, np.pi, (scene.ACTION_SIZE,), np.float32)
        self._scene_name = scene_name
        self._rendering = rendering
        self._model: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        is_first = self._model is None
        if is_first:
            self._model = scene.load_model(self._scene_name)
        import mujoco  # By now it has been imported without OpenGL.

        if is_first:
            self._data = mujoco.MjData(self._model)
            self._cameras = SceneCameras(self._rendering, self._model, self._data)
        mujoco.mj_resetData(self._model, self._data)
        self._data.qpos[:] = [*scene.START_QPOS, *scene.start_poses(self._scene_name, seed)]
        self._data.ctrl[:] = scene.START_QPOS
        mujoco.mj_forward(self._model, self._data)
        self._judge = JUDGES[self._scene_name]()
        return self._observe(), {}

    def step(self, action: NDArray) -> StepResult:
        import mujoco

        self._data.ctrl[:] = scene.to_controls(action)
        mujoco.mj_step(self._model, self._data, nstep=round(1 / (CONTROL_HZ * self._model.opt.timestep)))
        mujoco.mj_step1(self._model, self._data)  # A step leaves the contacts and the cameras one substep behind.
        outcome = self._judge.update(self._contacts())
        return self._observe(), outcome["score"], outcome["success"], False, outcome

    def _contacts(self) -> Contacts:
        return {frozenset(self._model.geom(geom).name for geom in pair) for pair in self._data.contact.geom}

    def _observe(self) -> Frame:
        robot = scene.to_robot_state(self._data.qpos)
        state = np.concatenate([robot, self._data.qpos[scene.ROBOT_QPOS :]])
        vectors = {"state": state.astype(np.float32), "agent_state": robot.astype(np.float32)}
        return {**vectors, **self._cameras.images(self.wants)}

    def render(self) -> Any:
        return self._cameras.picture("angle")

    def close(self) -> None:
        if self._model is not None:
            self._cameras.close()
