"""The simulator of LIBERO (Liu et al., 2023), with the columns of its demonstration files."""

import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.formats.safe_pickle import load_array
from pfp.sim.base import Frame, Simulator, StepResult, image_spaces, sparse_reward_step, vector_spaces
from pfp.sim.opengl import require_backend, using_opengl
from pfp.sim.robosuite.startup import global_numpy_seed

SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10", "libero_90")
# For each image column of the demonstration files, the simulator's name for it.
CAMERAS = {"agentview_rgb": "agentview_image", "eye_in_hand_rgb": "robot0_eye_in_hand_image"}
_VECTOR_SHAPES = {"ee_pos": (3,), "ee_ori": (3,), "ee_states": (6,), "gripper_states": (2,), "joint_states": (7,)}
_ACTION_SIZE = 7


def start_files() -> dict[str, Path]:
    """Find each task's file of fixed start states, `init_files/SUITE/TASK.pruned_init`, without importing LIBERO.

    Returns:
        The files by task name. It is empty if LIBERO is not installed.
    """
    package = find_spec("libero")
    if package is None:
        return {}
    files: list[Path] = []
    for location in package.submodule_search_locations or ():
        for suite in SUITES:
            files += Path(location).glob(f"libero/init_files/{suite}/*.pruned_init")
    return {file.stem: file for file in sorted(files)}


def tasks_of_suite(suite: str) -> list[str]:
    """List the names of a suite's tasks. The list is empty if LIBERO is not installed."""
    return [task for task, file in start_files().items() if file.parent.name == suite]


def load_start_states(task: str) -> NDArray:
    """Read a task's fixed (start, state) simulator states."""
    return load_array(start_files()[task])


def require_meshes() -> None:
    """Have LIBERO download its meshes, if it lacks them. Otherwise every worker would, within `rollout.timeout`."""
    if any((folder / "assets").is_dir() for folder in {file.parents[2] for file in start_files().values()}):
        return
    with redirect_stdout(io.StringIO()) as printed:  # At a terminal, its first import would wait for an answer.
        from libero.libero import get_assets_path

        folder = Path(get_assets_path())
    if not (folder / "scenes").is_dir():
        last_line = printed.getvalue().strip().rpartition("\n")[2]
        raise PfpError(
            f"LIBERO has no meshes in {folder}. It said: {last_line.rstrip('.')}. Try again with access to Hugging "
            "Face, or put its dataset lerobot/libero-assets in that folder."
        )


@dataclass(frozen=True)
class ScheduledEpisode:
    """A task, and the row of its fixed start states to begin in. With None, LIBERO places the objects at random."""

    task: str
    start_index: int | None


@dataclass(frozen=True)
class Schedule:
    """Which episode each seed stands for.

    Consecutive seeds cycle through `tasks`. From `first_fixed_seed` on, each cycle takes the next fixed start state.
    Lower seeds get random placements, so that choosing a checkpoint uses up none of the fixed states.
    """

    tasks: tuple[str, ...]
    first_fixed_seed: int

    def episode_of(self, seed: int) -> ScheduledEpisode:
        cycle, task_index = divmod(seed - self.first_fixed_seed, len(self.tasks))
        return ScheduledEpisode(self.tasks[task_index], start_index=cycle if cycle >= 0 else None)


class LiberoEnv(Simulator):
    """LIBERO's tasks, one an episode. An action is robosuite's (7,) delta, from -1 to 1.

    Args:
        schedule: The task and start of each seed.
        image_size: The side of both cameras' images, in pixels.
        settling_steps: How many steps without motion precede an episode.
        goals: The goal frame of each task that has one.
    """

    def __init__(self, schedule: Schedule, image_size: int, settling_steps: int, goals: Mapping[str, Frame]) -> None:
        images = image_spaces(dict.fromkeys(CAMERAS, (image_size, image_size)))
        self.observation_space = spaces.Dict({**vector_spaces(_VECTOR_SHAPES), **images})
        self.action_space = spaces.Box(-1, 1, (_ACTION_SIZE,), np.float32)
        self._schedule = schedule
        self._image_size = image_size
        self._settling_steps = settling_steps
        self._goals = goals
        self._env: Any = None  # LIBERO's, which holds a single task.
        self._task: str | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        """Start the seed's episode or, with the `options` of `LiberoTask.recorded_start`, restore a recorded start."""
        if options:
            task = options["task"]
            self._reset_task(task, seed or 0)
            self._place_fixtures(options.get("body_poses", {}))
            observation = self._env.set_init_state(np.array(options["state"]))
            self._env.robots[0].controller.update(force=True)  # Or the first delta is added to the reset's pose.
        else:
            episode = self._schedule.episode_of(seed or 0)
            task = episode.task
            observation = self._start_episode(episode, seed or 0)
        info = {"goal": self._goals[task]} if task in self._goals else {}
        return self._make_frame(observation), info

    def step(self, action: NDArray) -> StepResult:
        self._use_its_context()
        observation, *_ = self._env.step(np.clip(action, -1, 1).astype(np.float64))
        success = bool(self._env.check_success())
        return sparse_reward_step(self._make_frame(observation), success)

    def render(self) -> Any:
        """Return the latest images of both cameras, side by side."""
        return np.hstack(list(self._latest_images.values()))

    def close(self) -> None:
        if self._env is not None:
            self._use_its_context()
            self._env.close()
            self._env = None
            self._task = None

    def _use_its_context(self) -> None:
        """Robosuite 1.4 draws in, and frees the textures of, whichever OpenGL context in the process is current."""
        self._env.sim._render_context_offscreen.gl_ctx.make_current()

    def _place_fixtures(self, body_poses: Mapping[str, NDArray]) -> None:
        """Give cabinets and stoves their (7,) poses. A reset moves them, and a state does not hold them."""
        model = self._env.sim.model
        for fixture in self._env.env.fixtures_dict.values():
            if fixture.root_body in body_poses:
                body = model.body_name2id(fixture.root_body)
                model.body_pos[body] = body_poses[fixture.root_body][:3]
                model.body_quat[body] = body_poses[fixture.root_body][3:]

    def _start_episode(self, episode: ScheduledEpisode, seed: int) -> Mapping[str, NDArray]:
        """Go to the episode's start, let the objects settle, and return LIBERO's observation."""
        observation = self._reset_task(episode.task, seed)
        if episode.start_index is not None:
            state = load_start_states(episode.task)[episode.start_index]
            observation = self._env.set_init_state(np.array(state))
        for _ in range(self._settling_steps):  # The start states hold the objects in mid-air.
            observation, *_ = self._env.step(np.zeros(_ACTION_SIZE))
        return observation

    def _reset_task(self, task: str, seed: int) -> Mapping[str, NDArray]:
        """Switch to `task`, place its objects at random, and return LIBERO's observation."""
        if task != self._task:
            with global_numpy_seed(seed):
                self.close()
                self._env = self._make_env(task)
            self._task = task
        self._use_its_context()
        with global_numpy_seed(seed):  # Seeded anew, so the episode does not depend on whether building drew numbers.
            return self._env.reset()

    def _make_env(self, task: str) -> Any:
        start_file = start_files()[task]
        suite = start_file.parent.name
        task_file = start_file.parents[2] / "bddl_files" / suite / f"{task}.bddl"
        with using_opengl(require_backend("LIBERO")):
            from libero.libero.envs import OffScreenRenderEnv

            return OffScreenRenderEnv(
                bddl_file_name=str(task_file),
                camera_heights=self._image_size,
                camera_widths=self._image_size,
                ignore_done=True,
            )

    def _make_frame(self, observation: Mapping[str, NDArray]) -> Frame:
        """Turn LIBERO's observation into the columns of its demonstration files."""
        position = observation["robot0_eef_pos"]
        rotation = _axis_angle(observation["robot0_eef_quat"])
        vectors = {
            "ee_pos": position,
            "ee_ori": rotation,
            "ee_states": np.concatenate([position, rotation]),
            "gripper_states": observation["robot0_gripper_qpos"],
            "joint_states": observation["robot0_joint_pos"],
        }
        frame: Frame = {key: np.array(vector, np.float32) for key, vector in vectors.items()}
        # OpenGL's images are upside down.
        self._latest_images = {key: observation[name][::-1].copy() for key, name in CAMERAS.items()}
        return {**frame, **self._latest_images}


def _axis_angle(quaternion: NDArray) -> NDArray:
    """Convert an (x, y, z, w) quaternion as LIBERO's files do, with an angle up to 2π. SciPy would wrap it at π."""
    vector_part = quaternion[:3]
    axis = vector_part / max(float(np.linalg.norm(vector_part)), 1e-12)
    half_angle = np.arccos(np.clip(quaternion[3], -1, 1))
    return axis * 2 * half_angle
