"""The task `metaworld`."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_choice
from pfp.data.episodes import Episodes
from pfp.sim.base import Frame
from pfp.sim.clouds import CLOUD_COLOR_KEY, CLOUD_KEY, has_cloud
from pfp.sim.footprint import Footprint
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert, with_recorded_settings
from pfp.tasks.cameras import require_names
from pfp.tasks.metaworld.env import CAMERAS, MetaWorldEnv, metaworld_table, task_of
from pfp.tasks.metaworld.instructions import INSTRUCTIONS, SETS
from pfp.tasks.scripted_cameras import ScriptedCameraTask

# The hand, and two objects of which the second may be all zeros. Their quaternions differ in order between tasks.
_SCENE_LAYOUT = ("position", "gripper", "position", "other:4", "position", "other:4")


@dataclass(frozen=True)
class MetaWorldTask(ScriptedCameraTask):
    """Some of Meta-World's tasks, which the episodes take in turn. `demos` counts each task's.

    Attributes:
        tasks: A list of names, one name, or `mt10` or `mt50`. None stands for the dataset's, or else for `mt10`.
        instructions: By task, a sentence to give in place of pfp's.
    """

    tasks: Any = None
    instructions: Mapping[str, str] = field(default_factory=dict)

    name = "metaworld"
    expert_corrects = True
    footprint = Footprint(first=220, further=55)
    control_hz = 80
    max_steps = 500
    state_layout = (*_SCENE_LAYOUT, *_SCENE_LAYOUT, "position")  # Now, a step earlier, and the goal.
    agent_layout = ("position", "gripper")
    action_layout = ("delta_position", "gripper")
    scene_cameras = CAMERAS
    usual_cameras = ("corner2",)
    usual_image_size = 128
    packages = ("metaworld", "mujoco")
    extra = ("metaworld", "metaworld")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.tasks, str):
            require_names("task.tasks", self.tasks)
        for task in self.task_names:
            require_choice("Each of task.tasks", task, [*INSTRUCTIONS, *SETS])
        if len(set(self.task_names)) < len(self.task_names):
            raise PfpError(f"task.tasks names a task twice: {list(self.task_names)}.")
        for task, sentence in self.instructions.items():
            require_choice("Each key of task.instructions", task, self.task_names)
            if not isinstance(sentence, str) or not sentence.strip():
                raise PfpError(f"task.instructions.{task} must be a sentence, but is {sentence!r}.")

    @property
    def task_names(self) -> tuple[str, ...]:
        chosen = [self.tasks] if isinstance(self.tasks, str) else self.tasks or ["mt10"]
        return tuple(task for name in chosen for task in SETS.get(name, [name.removesuffix("-v3")]))

    @property
    def episodes_to_collect(self) -> int:
        return self.demos * len(self.task_names)

    @property
    def obs_presets(self) -> Mapping[str, tuple[str, ...]]:
        return {**super().obs_presets, "pcd": ("agent_state", CLOUD_KEY)}

    def recorded_keys(self, keys: Sequence[str] | None) -> Sequence[str]:
        return [*super().recorded_keys(keys), *((CLOUD_KEY, CLOUD_COLOR_KEY) if has_cloud(keys or ()) else ())]

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        return partial(
            MetaWorldEnv, self.task_names, self.rendering(keys, videos, cloud_from_depth=True), has_cloud(keys)
        )

    def expert(self, seed: int) -> Expert:
        policy = metaworld_table("policies", "ENV_POLICY_MAP", task_of(seed, self.task_names))()

        def act(frame: Frame) -> NDArray:
            with warnings.catch_warnings(action="ignore"):  # It warns of each action that needs clipping.
                return policy.get_action(frame["state"].astype(np.float64)).clip(-1, 1)

        return act

    def labels_of(self, seed: int) -> dict[str, str]:
        return {"task": task_of(seed, self.task_names)}

    def instruction_of(self, seed: int) -> str:
        task = task_of(seed, self.task_names)
        return self.instructions.get(task, INSTRUCTIONS[task])

    def check_seeds(self, seeds: range) -> None:
        if len(seeds) % len(self.task_names):
            raise PfpError(
                f"{len(seeds)} episodes cannot be shared evenly among {len(self.task_names)} tasks, so some would "
                "count more. Make rollout.episodes, and in training rollout.final_episodes, a multiple of that."
            )

    def recording_metadata(self) -> dict[str, Any]:
        metadata = super().recording_metadata()
        metadata["task_settings"]["tasks"] = list(self.task_names)
        if self.instructions:
            metadata["task_settings"]["instructions"] = dict(self.instructions)
        return metadata

    def fitted_to(self, episodes: Episodes) -> Self:
        fitted = super().fitted_to(episodes)
        if not self.tasks:
            fitted = with_recorded_settings(fitted, episodes, {"tasks": None})
        recorded = episodes.metadata.get("task_settings", {}).get("instructions", {})
        played = {task: sentence for task, sentence in recorded.items() if task in fitted.task_names}
        return replace(fitted, instructions={**played, **self.instructions})

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        start = super().recorded_start(episodes, episode)
        recorded_task = episodes.episode_metadata(episode).get("task")
        if recorded_task not in (None, task_of(start["seed"], self.task_names)):
            raise PfpError(f"{episodes.path} was recorded with other task.tasks, so its seeds mean other scenes.")
        return start
