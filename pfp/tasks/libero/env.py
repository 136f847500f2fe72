"""LIBERO (Liu et al., 2023), with the columns of its demonstration files."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.data.formats.safe_pickle import load_array
from pfp.sim.base import Frame, Simulator, image_spaces, vector_spaces
from pfp.sim.opengl import require_backend, using_opengl
from pfp.sim.robosuite.startup import global_numpy_seed

SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10", "libero_90")
CAMERAS = {"agentview_rgb": "agentview_image", "eye_in_hand_rgb": "robot0_eye_in_hand_image"}
_SHAPES = {"ee_pos": (3,), "ee_ori": (3,), "ee_states": (6,), "gripper_states": (2,), "joint_states": (7,)}


def start_files() -> dict[str, Path]:
    """By task, in the installed package. A file's folder is named after its suite."""
    found = find_spec("libero")
    roots = [Path(place) / "libero" for place in (found and found.submodule_search_locations) or ()]
    files = (file for root in roots for suite in SUITES for file in root.glob(f"init_files/{suite}/*.pruned_init"))
    return {file.stem: file for file in sorted(files)}


@dataclass(frozen=True)
class Schedule:
    """Seeds take the `tasks` in turn. From `first_fixed_seed` on they take each task's fixed start states in turn,
    and below it LIBERO places the objects at random, so that choosing a checkpoint uses up none of those."""

    tasks: tuple[str, ...]
    first_fixed_seed: int

    def __call__(self, seed: int) -> tuple[str, int | None]:
        lap, place = divmod(seed - self.first_fixed_seed, len(self.tasks))
        return self.tasks[place], lap if lap >= 0 else None


class LiberoEnv(Simulator):
    """It takes robosuite's (7,) deltas. `reset(options={"task": ..., "state": ...})` restores a recorded start."""

    def __init__(self, schedule: Schedule, image_size: int, settling_steps: int, goals: Mapping[str, Frame]) -> None:
        images = image_spaces(dict.fromkeys(CAMERAS, (image_size, image_size)))
        self.observation_space = spaces.Dict({**vector_spaces(_SHAPES), **images})
        self.action_space = spaces.Box(-1, 1, (7,), np.float32)
        self._schedule, self._image_size, self._settling_steps, self._goals = (
            schedule,
            image_size,
            settling_steps,
            goals,
        )
        self._env: Any = None
        self._task: str | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        task, start = (options["task"], None) if options else self._schedule(seed or 0)
        with global_numpy_seed(seed or 0):
            if task != self._task:
                self.close()
                self._env, self._task = self._make(start_files()[task]), task
                np.random.seed(seed or 0)  # Building drew some, and the episode may not depend on that.
            observed = self._env.reset()
        if options or start is not None:
            state = options["state"] if options else load_array(start_files()[task])[start]
            observed = self._env.set_init_state(np.array(state))
        for _ in range(0 if options else self._settling_steps):  # The start states hold the objects in mid-air.
            observed = self._env.step(np.zeros(7))[0]
        return self._frame(observed), {"goal": self._goals[task]} if task in self._goals else {}

    def _make(self, start_file: Path) -> Any:
        with using_opengl(require_backend("LIBERO")):
            from libero.libero.envs import OffScreenRenderEnv

            return OffScreenRenderEnv(
                bddl_file_name=str(
                    start_file.parents[2] / "bddl_files" / start_file.parent.name / f"{start_file.stem}.bddl"
                ),
                camera_heights=self._image_size,
                camera_widths=self._image_size,
                ignore_done=True,
            )

    def step(self, action: NDArray) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        observed = self._env.step(np.clip(action, -1, 1).astype(np.float64))[0]
        success = bool(self._env.check_success())
        return self._frame(observed), float(success), success, False, {"success": success, "score": float(success)}

    def _frame(self, observed: Mapping[str, NDArray]) -> Frame:
        position, (*axis, scalar) = observed["robot0_eef_pos"], observed["robot0_eef_quat"]
        # As in its files, the angle runs up to a whole turn.
        rotation = np.array(axis) / max(float(np.linalg.norm(axis)), 1e-12) * 2 * np.arccos(np.clip(scalar, -1, 1))
        vectors = (
            position,
            rotation,
            [*position, *rotation],
            observed["robot0_gripper_qpos"],
            observed["robot0_joint_pos"],
        )
        self._images = {key: observed[name][::-1].copy() for key, name in CAMERAS.items()}  # OpenGL's are upside down.
        return {**{key: np.array(own, np.float32) for key, own in zip(_SHAPES, vectors, strict=True)}, **self._images}

    def render(self) -> Any:
        return np.hstack(list(self._images.values()))

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
            self._env = self._task = None
