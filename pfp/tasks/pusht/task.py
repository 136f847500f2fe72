"""The Push-T benchmark, with the human demonstrations of Chi et al. (Diffusion Policy)."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError
from pfp.core.randomness import uniform
from pfp.core.storage import cache_root
from pfp.data.download import fetch_zip
from pfp.data.episodes import Episodes
from pfp.data.mapping import MappedEpisodes
from pfp.data.sampling.windows import Augmentation, Batch, frames_of
from pfp.data.settings import DatasetSettings
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import SimulatedTask
from pfp.tasks.pusht.env import PushTEnv
from pfp.tasks.pusht.geometry import mirror_images, mirror_points, mirror_states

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
    obs_presets = {"state": ("state",), "rgb": ("agent_pos", "img")}  # noqa: RUF012
    state_key = "state"
    state_layout = ("position:2", "position:2", "other")
    action_layout = ("position:2",)
    position_unit, replay_tolerance = "px", 1.0
    has_goals = True
    packages = ("gym-pusht", "pymunk")

    @property
    def default_num_envs(self) -> int:
        return 8  # Its steps are so cheap that batching the policy's calls matters more than a core for each.

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        return partial(PushTEnv, "img" in keys)

    def adapt(self, episodes: Episodes) -> Episodes:
        """An image policy may know where the agent is, but not the rest of the state."""
        if episodes.has("agent_pos") or "state" not in episodes.columns or episodes.columns["state"].shape != (5,):
            return episodes
        return MappedEpisodes(episodes, {"agent_pos": "state[:2]"})

    def complete(self, settings: DatasetSettings, obs_keys: Sequence[str]) -> DatasetSettings:
        if "agent_pos" in obs_keys and "state" not in obs_keys:
            settings = replace(settings, state_layout=settings.state_layout or ["position:2"])
        return super().complete(settings, obs_keys)

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        return {"options": {"state": episodes.read("state", episode, 0, 1)[0]}}

    def own_data(self, keys: Collection[str]) -> Path:
        return fetch_zip(DATA_URL, cache_root() / "downloads" / "pusht", _DATA_MEMBER, _MAX_DATA_BYTES)

    def augmentation(self) -> Augmentation | None:
        return mirror_half if self.mirror else None


_MIRRORS = {"state": mirror_states, "agent_pos": mirror_points, "img": mirror_images}


def mirror_half(batch: Batch) -> Batch:
    if others := set(frames_of(batch)) - set(_MIRRORS):
        raise PfpError(f"task.mirror cannot reflect the observed {sorted(others)}. Set task.mirror=false.")
    chosen, mirrored = uniform(batch["key"], "mirror", 1)[:, 0] < 0.5, dict(batch)
    for name in (name for name in batch if name == "action" or "/" in name):
        reflect = _MIRRORS.get(name.rpartition("/")[2], mirror_points)
        mirrored[name] = batch[name].copy()
        mirrored[name][chosen] = reflect(batch[name][chosen])
    return mirrored
