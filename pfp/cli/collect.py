"""`pfp collect`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.errors import PfpError, require_count
from pfp.core.registry import build
from pfp.core.storage import create_new

log = logging.getLogger(__name__)


@dataclass
class CollectSettings:
    plugins: list[str]
    task: dict[str, Any]
    out: str
    episodes: int
    obs_mode: str | None
    first_seed: int
    num_envs: int | None
    replay: str | None
    replay_noise: float


def main() -> None:
    run_command("collect", _collect)


def _collect(composed: Composed) -> None:
    # Only now, so that a mistyped key is answered at once.
    from pfp.tasks.base import SimulatedTask
    from pfp.tasks.collect import collect
    from pfp.tasks.reaching import ReachingTask
    from pfp.tasks.unused_settings import unused_by_task

    settings = composed.settings(CollectSettings)
    require_count("episodes", settings.episodes)
    require_count("first_seed", settings.first_seed, minimum=0)
    require_count("num_envs", 1 if settings.num_envs is None else settings.num_envs)
    task = build("task", settings.task)
    if not isinstance(task, SimulatedTask):
        raise PfpError(f"task={task.name} has no simulator to collect in.")
    keys = task.keys_of_mode(settings.obs_mode) if settings.obs_mode else None
    unused = unused_by_task(task, keys or task.recorded_keys(None))
    unused.update(dict.fromkeys(("task.demos", "task.replays"), "episodes= says how many are collected"))
    if settings.replay is None:
        unused["replay_noise"] = "replay names no dataset"
    composed.typed.refuse_unused(unused)
    if settings.replay is not None:
        if not isinstance(task, ReachingTask):
            raise PfpError(f"replay= makes data for world models, in a task such as pusht_pose, not in {task.name}.")
        task = task.replaying(Path(settings.replay).expanduser(), settings.replay_noise)
    out = Path(settings.out).expanduser()
    create_new(out, lambda path: collect(task, settings.episodes, path, keys, settings.first_seed, settings.num_envs))
    log.info("Wrote %d scripted episodes to %s", settings.episodes, out)
