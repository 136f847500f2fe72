"""What a task supplies, and the checks that data and models fit it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pfp.data.episodes import Episodes
from pfp.data.inference import describe_columns, infer_obs_keys
from pfp.data.settings import DatasetSettings
from pfp.data.windows import Augmentation
from pfp.envs.base import Frame
from pfp.envs.workers import EnvFactory
from pfp.errors import PfpError, require_choice
from pfp.processes import usable_cores
from pfp.spec import Layout, Spec

# Demonstrations take seeds from 0, so that none of the three uses shares a start state with another.
FIRST_SELECTION_SEED = 50_000
FIRST_REPORT_SEED = 100_000

Expert = Callable[[Frame], NDArray]


class Task:
    """A source of demonstrations. By itself it has no simulator."""

    name: ClassVar[str]

    def data_path(self) -> Path:
        """`$PFP_DATA/<name>` if that exists, else the task's own data."""
        root = os.environ.get("PFP_DATA")
        if root and not Path(root).expanduser().is_dir():
            raise PfpError(f"PFP_DATA is {root}, which is not a folder. Mend or unset it.")
        if root and (path := Path(root).expanduser() / self.name).exists():
            return path
        return self.own_data()

    def own_data(self) -> Path:
        raise PfpError(f"task={self.name} has no data of its own. Pass data_path=.")

    def obs_keys(self, episodes: Episodes, obs_mode: str | None) -> Sequence[str]:
        return infer_obs_keys(episodes, obs_mode)

    def complete(self, settings: DatasetSettings, obs_keys: Sequence[str]) -> DatasetSettings:
        """`settings`, with what the task knows filled in."""
        return settings

    def check_data(self, episodes: Episodes, obs_keys: Sequence[str]) -> None:
        """Refuse a dataset that was not recorded in this task."""

    def augmentation(self) -> Augmentation | None:
        return None


class SimulatedTask(Task):
    """A task with a simulator. The first of `obs_presets` is the default, and `metric` picks the best checkpoint."""

    control_hz: ClassVar[float]
    max_steps: ClassVar[int]
    metric: ClassVar[str]
    state_key: ClassVar[str]
    state_layout: ClassVar[tuple[str, ...]]
    action_layout: ClassVar[tuple[str, ...]]
    position_unit: ClassVar[str]
    replay_tolerance: ClassVar[float]  # By which a replayed position may drift.
    packages: ClassVar[tuple[str, ...]]  # Whose versions a result records.

    @property
    def obs_presets(self) -> Mapping[str, tuple[str, ...]]:
        """The keys that each `obs_mode` observes."""
        raise NotImplementedError

    def env_factory(self, videos: bool = False, cameras: bool = False) -> EnvFactory:
        """A picklable function that builds the simulator: able to film, and observing any images that it has."""
        raise NotImplementedError

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        """The keywords with which the simulator's `reset` restores the start of a recorded episode."""
        if "seed" not in episodes.columns:
            raise PfpError(f"{episodes.path} has no column 'seed', from which task={self.name} restores a scene.")
        return {"seed": int(episodes.read("seed", episode, 0, 1).item())}

    def expert(self, seed: int) -> Expert:
        raise PfpError(f"task={self.name} has no scripted expert, so its demonstrations cannot be collected.")

    @property
    def default_num_envs(self) -> int:
        return min(usable_cores(), 8)

    def preset(self, obs_mode: str | None) -> Sequence[str]:
        mode = obs_mode or next(iter(self.obs_presets))
        require_choice(f"With task={self.name}, obs_mode", mode, self.obs_presets)
        return self.obs_presets[mode]

    def obs_keys(self, episodes: Episodes, obs_mode: str | None) -> Sequence[str]:
        return self.preset(obs_mode)

    def complete(self, settings: DatasetSettings, obs_keys: Sequence[str]) -> DatasetSettings:
        return replace(
            settings,
            state_layout=settings.state_layout or (list(self.state_layout) if self.state_key in obs_keys else None),
            action_layout=settings.action_layout or list(self.action_layout),
            control_hz=settings.control_hz or self.control_hz,
        )

    def check_data(self, episodes: Episodes, obs_keys: Sequence[str]) -> None:
        env = self.env_factory()()
        needed = {key: space.shape or () for key, space in env.observation_space.items() if key in obs_keys}
        needed["action" if episodes.has("action") else self.state_key] = env.action_space.shape
        recorded_in = episodes.metadata.get("task", self.name)
        for key, shape in needed.items():
            column = episodes.require(key) if episodes.has(key) else None
            # A cloud may have any number of points.
            if recorded_in != self.name or column is None or (len(shape) == 1 and column.shape != shape):
                raise PfpError(
                    f"{episodes.path} does not fit task={self.name}, which needs "
                    f"{', '.join(f'{key} {shape}' for key, shape in needed.items())}. "
                    f"It has {describe_columns(episodes)}. To train on it without a simulator, pass task=real."
                )

    def check_spec(self, spec: Spec) -> None:
        """Refuse a model that cannot act in the simulator."""
        env, source = self.env_factory()(), f"The {self.name} simulator"
        spec.check_observations({key: space.shape or () for key, space in env.observation_space.items()}, source)
        if spec.action_size != np.prod(env.action_space.shape):
            raise PfpError(f"{source} takes actions of shape {env.action_space.shape}, not ({spec.action_size},).")
        if spec.action_layout not in (None, Layout.parse(self.action_layout)):
            raise PfpError(
                f"{source} takes actions laid out as {list(self.action_layout)}, not {spec.action_parts.words()}."
            )
        if spec.control_hz not in (None, self.control_hz):
            raise PfpError(f"{source} runs at {self.control_hz} Hz, but the model's data at {spec.control_hz} Hz.")
