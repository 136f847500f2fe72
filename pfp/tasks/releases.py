"""The datasets that the papers released. They name no simulator, so each is recognised by its layout."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pfp.core.errors import PfpError
from pfp.core.registry import build, is_plugin
from pfp.data.aliases import Alias
from pfp.data.episodes import Episodes
from pfp.data.formats.tensor_folder import FILE_NAMES
from pfp.tasks.base import SimulatedTask, Task

log = logging.getLogger(__name__)

_BLOCK_PUSH_ACTION_UNIT = 0.03  # m. Its files hold metres, and its loader and its simulator work in this unit.


@dataclass(frozen=True)
class Release:
    """One released dataset.

    Attributes:
        title: What messages call it.
        matches: Tells whether a dataset has its layout.
        task: pfp's task that is most like its own, if there is one.
        is_simulated: Whether that task's simulator is the one that it was recorded in. The task then reads it.
        fits_any_task: Whether its paper's settings are the same in every task, so that an experiment may name any.
        hides_state: Whether its `state` holds what its paper's model sees only in the images.
        aliases: Its columns under the names that they have in `task`.
        observed: The columns that its paper's model observes. If it is empty, they are inferred as in any dataset.
    """

    title: str
    matches: Callable[[Episodes], bool]
    task: str | None = None
    is_simulated: bool = False
    fits_any_task: bool = False
    hides_state: bool = True
    aliases: Mapping[str, Alias] = field(default_factory=dict)
    observed: tuple[str, ...] = ()


def _shape(episodes: Episodes, column: str) -> tuple[int, ...]:
    return episodes.columns[column].shape if column in episodes.columns else ()


def _file_name(episodes: Episodes, column: str) -> str | None:
    """Name the file that a tensor folder's `state` or `action` is read from."""
    return episodes.metadata.get(FILE_NAMES, {}).get(column)


def _is_pusht_folder(episodes: Episodes) -> bool:
    return _file_name(episodes, "action") in ("abs_actions", "rel_actions") and _shape(episodes, "state") == (5,)


def _is_pusht_with_velocities(episodes: Episodes) -> bool:
    shapes = [_shape(episodes, column) for column in ("state", "proprio", "action")]
    is_stable_worldmodels = episodes.metadata.get("last_action_is_padding") and shapes == [(7,), (4,), (2,)]
    return bool(is_stable_worldmodels) or (_is_pusht_folder(episodes) and episodes.has("velocities"))


def _is_maze(episodes: Episodes) -> bool:
    shapes = [_shape(episodes, column) for column in ("state", "action")]
    return _file_name(episodes, "action") == "actions" and shapes == [(4,), (2,)]


def _has_particles(episodes: Episodes) -> bool:
    return _file_name(episodes, "action") == "actions" and _shape(episodes, "state")[1:] == (4,)


def _is_rlbench(episodes: Episodes) -> bool:
    is_others_zarr = episodes.format_name == "zarr" and "pfp_format_version" not in episodes.metadata
    has_sensors = episodes.has("pcd_xyz") and episodes.has("images")
    return is_others_zarr and has_sensors and _shape(episodes, "robot_state") == (10,) and not episodes.has("action")


_FROM_ABOVE = {"agent_state": Alias("state"), "top_image": Alias("pixels")}
# Bundles store these names. The first release that matches is taken.
RELEASES = {
    "pusht_noise": Release("Push-T with noisy replays", _is_pusht_with_velocities, "pusht_pose", is_simulated=True),
    "pusht": Release("Patch Policy's Push-T data", _is_pusht_folder, "pusht", is_simulated=True),
    "cube": Release(
        "Patch Policy's cube data",
        lambda episodes: _file_name(episodes, "state") == "latents" and _shape(episodes, "action") == (5,),
        "cube",
        aliases={"front_image": Alias("pixels")},
        observed=("front_image",),
    ),
    "block_push": Release(
        "Patch Policy's block-pushing data",
        lambda episodes: _file_name(episodes, "action") == "multimodal_push_actions",
        "blockpush",
        aliases={
            "front_image": Alias("pixels", view=0),
            "side_image": Alias("pixels", view=1),
            "action": Alias("action", unit=_BLOCK_PUSH_ACTION_UNIT),
        },
        observed=("front_image", "side_image"),
    ),
    "wall": Release(
        "DINO-WM's wall data",
        lambda episodes: bool(_file_name(episodes, "action")) and episodes.has("door_locations"),
        "wall",
        hides_state=False,
        aliases=_FROM_ABOVE,
        observed=tuple(_FROM_ABOVE),
    ),
    "point_maze": Release(
        "DINO-WM's maze data",
        _is_maze,
        "point_maze",
        hides_state=False,
        aliases=_FROM_ABOVE,
        observed=tuple(_FROM_ABOVE),
    ),
    "deformable": Release("DINO-WM's rope or granular data", _has_particles, observed=("pixels",)),
    "rlbench": Release("PointFlowMatch's RLBench data", _is_rlbench, fits_any_task=True, hides_state=False),
}


def release_of(episodes: Episodes) -> str | None:
    """Name the release whose layout a dataset has, if any."""
    return next((name for name, release in RELEASES.items() if release.matches(episodes)), None)


def task_for_release(task: Task, datasets: Sequence[Episodes], has_obs_keys: bool) -> tuple[Task, str | None]:
    """Return the task to train in and, for data of a simulator that pfp lacks, why no episode is played.

    Such data trains under task=real: a score in pfp's own simulator would pass for the paper's.
    Under task=real, a release is read as its paper reads it, unless the user has said what to observe.
    """
    names = [release_of(episodes) for episodes in datasets]
    name = names[0]
    if name is None or len(set(names)) > 1:  # A mix with other data is checked against the task, column by column.
        return task, None
    release = RELEASES[name]
    unsimulated = build("task", {"name": "real", "release": name}, plugins=())
    unscored = f"{datasets[0].path} is {release.title}, and pfp does not have that simulator"
    if not isinstance(task, SimulatedTask):
        if task.config() != {"name": "real"} or has_obs_keys or not release.hides_state:
            return task, None
        if release.is_simulated:
            log.info("%s is %s, and is read as task=%s reads it.", datasets[0].path, release.title, release.task)
        return unsimulated, None if release.is_simulated else unscored
    if release.is_simulated or is_plugin("task", task.name) or task.name == "gym":  # Those may be the paper's own.
        return task, None
    if task.name != release.task and not release.fits_any_task:
        others = f"task={release.task} or task=real" if release.task else "task=real"
        raise PfpError(
            f"{datasets[0].path} is {release.title}, which does not fit task={task.name}. Choose an experiment that "
            f"is meant for it, or pass {others}."
        )
    return unsimulated, unscored
