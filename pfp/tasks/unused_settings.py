"""The data keys that cannot take effect, for every command that has them.

Each function maps such keys to a reason that completes "KEY has no effect, because ...".
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.data.corrections import INTERVENTION
from pfp.data.episodes import Episodes
from pfp.data.settings import DataSettings
from pfp.tasks.base import Task
from pfp.tasks.loading import TaskData

_CLOUD_KEYS = ("n_points", "point_sampler", "voxel_size")
_AMOUNT_KEYS = ("demos", "demo_steps", "replays")  # Of the task's own data, which data_path is there to replace.
_SPLIT_KEYS = ("dataset.split_seed", "dataset.group_by")


def unused_in_settings(settings: DataSettings) -> dict[str, str]:
    """Find those that another setting switches off."""
    unused = {}
    dataset = settings.dataset
    if settings.goal.source is None:
        unused["goal"] = "goal.source is null"
    elif settings.goal.source == "task":
        unused["goal.min_gap"] = "it is for goal.source=future"
    else:
        unused["goal.task_by"] = "it is for goal.source=task"

    if settings.obs_keys:
        unused["obs_mode"] = "it is a preset for obs_keys, which is set. obs_keys=null lifts that"
    if dataset.corrections.share is None:
        unused["dataset.corrections"] = "dataset.corrections.share is null"
    if dataset.point_sampler != "voxel":
        unused["dataset.voxel_size"] = "it is for dataset.point_sampler=voxel"
    if not (dataset.rigid_motion.translation or dataset.rigid_motion.rotation):
        unused["dataset.rigid_motion.axes"] = "dataset.rigid_motion's translation and rotation are both 0"
    return unused


def unused_with_data(task_data: TaskData, spec: Spec) -> dict[str, str]:
    """Find those that follow from the datasets, the task and what is observed."""
    unused = unused_by_task(task_data.task, spec.raw_keys, task_data.has_data_path)
    if not spec.of_kind("cloud"):
        unused.update({f"dataset.{key}": "no point cloud is observed" for key in _CLOUD_KEYS})
    if not spec.of_kind("depth"):
        unused["dataset.depth_size"] = "no depth image is observed"
    for key in task_data.settings.dataset.intrinsics.keys() - set(spec.keys):
        unused[f"dataset.intrinsics.{key}"] = f"{key!r} is not observed (see obs_mode and obs_keys)"
    if not any(side.has(INTERVENTION) for source in task_data.sources for side in (source.train, source.valid) if side):
        unused["dataset.corrections"] = (
            f"no dataset has the column {INTERVENTION!r}. dataset.columns.{INTERVENTION}=NAME names another"
        )
    if len(task_data.sources) == 1:
        unused["dataset.weights"] = "there is only one dataset"
        if task_data.sources[0].valid is None:
            unused["dataset.mix_by_position"] = "there is only one dataset"
    if all(source.valid is not None for source in task_data.sources):
        reason = "the validation episodes are given, so nothing is split"
        unused.update(dict.fromkeys(("dataset.train_fraction", *_SPLIT_KEYS), reason))
    elif task_data.settings.dataset.train_fraction == 1 and not any(source.valid for source in task_data.sources):
        reason = "dataset.train_fraction is 1, so no episode is held out"
        unused.update(dict.fromkeys(("validation", "dataset.group_by"), reason))
        if task_data.settings.dataset.max_episodes is None:  # The seed also chooses those.
            unused["dataset.split_seed"] = reason
    return unused


def refuse_dropped_by_data_path(
    task: Task, config: Mapping[str, Any], obs_keys: Collection[str], datasets: Sequence[Episodes]
) -> None:
    """Refuse a `task.*` key in `config` that shapes the task's own data, if the user's `datasets` were made without it.

    Other keys are refused only if they are typed. These are part of what an experiment's model learns from.
    """
    unused_anyway = task.unused_settings(obs_keys, has_data_path=False)
    for key, reason in task.unused_settings(obs_keys, has_data_path=True).items():
        value = config.get(key)
        is_in_the_data = any(episodes.metadata.get("task_settings", {}).get(key) == value for episodes in datasets)
        if value and not is_in_the_data and key not in (*unused_anyway, *_AMOUNT_KEYS):
            raise PfpError(
                f"task.{key}={value} is part of this recipe, but has no effect, because {reason}. Leave data_path out "
                f"or, to train without it, pass task.{key}=null."
            )


def unused_by_task(task: Task, obs_keys: Collection[str], has_data_path: bool = False) -> dict[str, str]:
    return {f"task.{key}": reason for key, reason in task.unused_settings(obs_keys, has_data_path).items()}
