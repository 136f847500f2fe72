"""What a task supplies, and the checks that data and models fit it."""

import json
import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_choice, require_extra
from pfp.core.layouts import Layout
from pfp.core.processes import usable_cores
from pfp.core.spec import Spec
from pfp.data.columns import model_shape
from pfp.data.episodes import Column, Episodes, are_one_rate
from pfp.data.inference import describe_columns, infer_obs_keys
from pfp.data.sampling.windows import Augmentation
from pfp.data.settings import DatasetSettings
from pfp.sim.base import Frame
from pfp.sim.workers import EnvFactory

log = logging.getLogger(__name__)

# Demonstrations take seeds from 0, so that none of the three uses shares a start state with another.
FIRST_SELECTION_SEED = 50_000
FIRST_REPORT_SEED = 100_000

Expert = Callable[[Frame], NDArray]
_Task = TypeVar("_Task", bound="Task")


@dataclass(frozen=True)
class Task:
    """A source of demonstrations. By itself it has no simulator. Its fields are the `task.*` keys."""

    name: ClassVar[str]

    def config(self) -> dict[str, Any]:
        """What builds it again."""
        return json.loads(json.dumps({"name": self.name, **asdict(self)}))

    def data_path(self, keys: Collection[str] = ()) -> Path:
        """`$PFP_DATA/<name>` if that exists, else the task's own data, with these columns among others."""
        root = os.environ.get("PFP_DATA")
        if root and not Path(root).expanduser().is_dir():
            raise PfpError(f"PFP_DATA is {root}, which is not a folder. Mend or unset it.")
        if root and (path := Path(root).expanduser() / self.name).exists():
            return path
        return self.own_data(keys)

    def data_paths(self, keys: Collection[str]) -> list[Path]:
        return [self.data_path(keys)]

    def own_data(self, keys: Collection[str]) -> Path:
        raise PfpError(f"task={self.name} has no data of its own. Pass data_path=.")

    def fitted_to(self, episodes: Episodes) -> Self:
        """The task as this dataset was recorded in it, where its settings leave that open."""
        return self

    def fitted_to_all(self, datasets: Sequence[Episodes], settings: DatasetSettings) -> Self:
        first, *others = (self.fitted_to(episodes) for episodes in datasets)
        if other := next((own for own in others if own != first), None):
            differing = [key for key, value in other.config().items() if value != first.config()[key]]
            raise PfpError(f"The datasets were recorded with different task.{differing[0]}. Set it, or use task=real.")
        return first

    def adapt(self, episodes: Episodes) -> Episodes:
        """The dataset, with the columns that the task derives."""
        return episodes

    def obs_keys(self, episodes: Episodes, obs_mode: str | None) -> Sequence[str]:
        return infer_obs_keys(episodes, obs_mode)

    def complete(self, settings: DatasetSettings, obs_keys: Sequence[str]) -> DatasetSettings:
        """`settings`, with what the task knows filled in."""
        return settings

    def check_data(self, episodes: Episodes, obs_keys: Sequence[str]) -> None:
        """Refuse a dataset that was not recorded in this task."""

    def data_faults(self, episodes: Episodes, spec: Spec) -> Iterator[str]:
        """Why a model that is trained on this dataset would be scored wrongly in this task."""
        return iter(())

    def unused_settings(self, obs_keys: Collection[str], has_data_path: bool) -> dict[str, str]:
        """Name the `task.*` settings that cannot take effect, each with the reason. pfp refuses one that was typed.

        `obs_keys` are the columns that are observed. `has_data_path` says that the task's own data is not used.
        A reason completes the sentence "task.KEY has no effect, because ...".
        """
        return {}

    def augmentation(self) -> Augmentation | None:
        return None


def with_recorded_settings(task: _Task, episodes: Episodes, unrecorded: Mapping[str, Any]) -> _Task:
    """`task` with each of these settings that is None taken from the dataset, or else from `unrecorded`."""
    recorded, chosen = episodes.metadata.get("task_settings", {}), {}
    for name, fallback in unrecorded.items():
        own = task.config()[name]
        if own is not None and recorded.get(name, own) not in (own, [own, own]):  # One side stands for both.
            log.warning("task.%s is %s, but %s was recorded with %s.", name, own, episodes.path, recorded[name])
        chosen[name] = recorded.get(name, fallback) if own is None else own
    return replace(task, **chosen)


class SimulatedTask(Task):
    """A task with a simulator. The first of `obs_presets` is the default, and `metric` picks the best checkpoint."""

    # A subclass sets these as constants, fields or properties.
    control_hz: Any
    max_steps: Any
    obs_presets: Any  # The keys that each `obs_mode` observes.
    state_key: Any
    state_layout: Any
    action_layout: Any
    metric: ClassVar[str]
    has_goals: ClassVar[bool] = False  # Whether its simulator's `reset` gives a frame as the info's `goal`.
    position_unit: ClassVar[str]
    replay_tolerance: ClassVar[float]  # By which a replayed position may drift.
    packages: ClassVar[tuple[str, ...]]  # Whose versions a result records.
    extra: ClassVar[tuple[str, str] | None] = None  # A module that its simulator needs, and pfp's extra that has it.
    other_metrics: ClassVar[tuple[str, ...]] = ()  # Those of its simulator's numbers that may choose `best/`.
    orders: ClassVar[tuple[str, ...]] = ()  # Each `order` that a whole episode may report.
    explores: ClassVar[bool] = False  # Whether its expert has no aim, so that every episode is kept.

    def for_recording(self) -> Self:
        """The task as demonstrations are collected and replayed in it."""
        return self

    def for_model(self, trained_on: Collection[str]) -> Self:
        """The task for a model that has seen the episodes with these digests."""
        return self

    def require_installed(self) -> None:
        if self.extra:
            require_extra(f"task={self.name}", self.extra[1], self.extra[0])

    def check_seeds(self, seeds: range) -> None:
        """Refuse episodes that it cannot play."""

    def check_apart(self, selection: range, reported: range) -> None:
        """Refuse seeds that differ, but stand for the same episodes."""

    def labels_of(self, seed: int) -> dict[str, str]:
        """What is known of an episode before it starts. Results are broken down by each label."""
        return {}

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        """A picklable function that builds the simulator, able to film if need be. Of the columns that need a
        renderer, it observes those among `keys`."""
        raise NotImplementedError

    def recorded_keys(self, keys: Sequence[str] | None) -> Sequence[str]:
        """The columns that are collected when these are asked for."""
        return keys or list(self.env_factory()().observation_space)

    def recording_metadata(self) -> dict[str, Any]:
        """What a collected dataset keeps, for `fitted_to`."""
        return {"task": self.name, "control_hz": self.control_hz, "demonstrator": "scripted"}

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
            state_layout=settings.state_layout
            or (list(self.state_layout) if self.state_key in obs_keys else None)
            or None,
            action_layout=settings.action_layout or list(self.action_layout) or None,
            control_hz=settings.control_hz or self.control_hz,
        )

    def check_data(self, episodes: Episodes, obs_keys: Sequence[str]) -> None:
        env = self.for_recording().env_factory()()  # Without cameras: training alone needs no renderer.
        needed = {key: space.shape or () for key, space in env.observation_space.items() if key in obs_keys}
        needed["action" if episodes.has("action") else self.state_key] = env.action_space.shape
        recorded_in = episodes.metadata.get("task", self.name)
        is_robosuite = "robots" in episodes.metadata.get("env_args", {}).get("env_kwargs", {})
        other = (
            recorded_in
            if recorded_in != self.name
            else "robomimic"
            if is_robosuite and self.name not in ("robomimic", "libero")
            else None
        )
        if other:
            raise PfpError(
                f"{episodes.path} does not fit task={self.name}: it was recorded in task={other}. Pass that, or "
                "task=real to train without a simulator."
            )
        for key, shape in needed.items():
            column = episodes.require(key) if episodes.has(key) else None
            # A cloud may have any number of points.
            if column is None or (len(shape) == 1 and column.shape != shape):
                raise PfpError(
                    f"{episodes.path} does not fit task={self.name}, which needs "
                    f"{', '.join(f'{key} {shape}' for key, shape in needed.items())}. "
                    f"It has {describe_columns(episodes)}. To train on it without a simulator, pass task=real."
                )

    def check_spec(self, spec: Spec) -> None:
        """Refuse a model that cannot act in the simulator."""
        self.require_installed()
        env, source = self.env_factory(spec.raw_keys)(), f"The {self.name} simulator"
        columns = {key: Column(own.shape or (), np.dtype(own.dtype)) for key, own in env.observation_space.items()}
        spec.check_observations({key: model_shape(column) for key, column in columns.items()}, source)
        if spec.goal and not self.has_goals:
            raise PfpError(
                f"{source} gives no goals. Set goal.source=null, or train without rollouts: rollout.episodes=0."
            )
        if spec.action_size != np.prod(env.action_space.shape):
            raise PfpError(f"{source} takes actions of shape {env.action_space.shape}, not ({spec.action_size},).")
        if (
            self.action_layout
            and spec.action_layout
            and not spec.action_layout.refines(Layout.parse(self.action_layout))
        ):
            raise PfpError(
                f"{source} takes actions laid out as {list(self.action_layout)}, not {spec.action_parts.words()}."
            )
        if self.control_hz and spec.control_hz and not are_one_rate([spec.control_hz, self.control_hz]):
            raise PfpError(
                f"{source} runs at {self.control_hz:g} Hz, but the model's data at {spec.control_hz:g} Hz. Train "
                f"without it (task=real) or, if a rate is stated wrongly, set dataset.control_hz={self.control_hz:g}."
            )
