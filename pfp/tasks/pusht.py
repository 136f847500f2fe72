"""The Push-T benchmark, with the human demonstrations of Chi et al. (Diffusion Policy)."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pfp.data.download import fetch_zip
from pfp.data.episodes import Episodes
from pfp.data.windows import OBS_PREFIX, Augmentation, Batch, frames_of
from pfp.envs.pusht import PushTEnv
from pfp.envs.workers import EnvFactory
from pfp.errors import PfpError
from pfp.geometry.pusht import mirror_points, mirror_states
from pfp.randomness import uniform
from pfp.storage import cache_root
from pfp.tasks.base import SimulatedTask

DATA_URL = "https://diffusion-policy.cs.columbia.edu/data/training/pusht.zip"
_DATA_MEMBER = "pusht/pusht_cchi_v7_replay.zarr"
_MAX_DATA_BYTES = 2**30


@dataclass(frozen=True)
class PushTTask(SimulatedTask):
    """`mirror` reflects half of the training samples across the goal's axis, under which the task is the same."""

    mirror: bool = False

    name = "pusht"
    control_hz = 10
    max_steps = 300
    metric = "score"
    obs_presets = {"state": ("state",)}  # noqa: RUF012
    state_key = "state"
    state_layout = ("position:2", "position:2", "other")
    action_layout = ("position:2",)
    position_unit, replay_tolerance = "px", 1.0
    packages = ("gym-pusht", "pymunk")

    @property
    def default_num_envs(self) -> int:
        return 8  # Its steps are so cheap that batching the policy's calls matters more than a core for each.

    def env_factory(self, videos: bool = False, cameras: bool = False) -> EnvFactory:
        return partial(PushTEnv, cameras)

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        return {"options": {"state": episodes.read("state", episode, 0, 1)[0]}}

    def own_data(self) -> Path:
        return fetch_zip(DATA_URL, cache_root() / "downloads" / "pusht", _DATA_MEMBER, _MAX_DATA_BYTES)

    def augmentation(self) -> Augmentation | None:
        return mirror_half if self.mirror else None


def mirror_half(batch: Batch) -> Batch:
    if others := set(frames_of(batch)) - {"state"}:
        raise PfpError(f"task.mirror reflects only 'state', but {sorted(others)} are observed. Set task.mirror=false.")
    chosen = uniform(batch["key"], "mirror", 1)[:, :, None] < 0.5
    actions, states = batch["action"], batch[OBS_PREFIX + "state"]
    return {
        **batch,
        "action": np.where(chosen, mirror_points(actions), actions),
        OBS_PREFIX + "state": np.where(chosen, mirror_states(states), states),
    }
