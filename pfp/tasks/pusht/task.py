"""The Push-T benchmark, with the human demonstrations of Chi et al. (Diffusion Policy)."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_count
from pfp.core.storage import cache_root
from pfp.data.download import fetch_zip
from pfp.data.episodes import Episodes
from pfp.data.formats.tensor_folder import BLOCK_SHAPES, FILE_NAMES
from pfp.data.mapping import MappedEpisodes
from pfp.data.sampling.mirror import is_mirrored
from pfp.data.sampling.windows import Augmentation, Batch
from pfp.data.settings import DatasetSettings
from pfp.sim.footprint import Footprint
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import SimulatedTask
from pfp.tasks.pusht.env import IMAGE_KEY, IMAGE_SIZE, PACKAGES, PushTEnv
from pfp.tasks.pusht.frames import has_pusht_state, stored_size, with_frames_of_size
from pfp.tasks.pusht.geometry import mirror_images, mirror_points, mirror_states
from pfp.tasks.scripted import NO_IMAGE_IS_OBSERVED, require_image_size

DATA_URL = "https://diffusion-policy.cs.columbia.edu/data/training/pusht.zip"
_DATA_MEMBER = "pusht/pusht_cchi_v7_replay.zarr"
DATA_DIGEST = "0ded769837129ade008c1c34fa940b5f180fb1004d62371f919a7cd28da3aca6"  # Of its 206 episodes, unpacked.
_MAX_DATA_BYTES = 2**30
_MIRROR_OF_COLUMN = {"state": mirror_states, "agent_pos": mirror_points, IMAGE_KEY: mirror_images}


@dataclass(frozen=True)
class PushTTask(SimulatedTask):
    """Push a T-shaped block onto its fixed goal pose.

    Attributes:
        mirror: Whether half of the training samples are reflected across the goal's axis, a symmetry of the task.
        image_size: The side of an image in pixels. Demonstrations of another size are drawn again from their states.
            None stands for the dataset's.
        horizon: The number of steps after which an episode is cut off.
        stop_at_success, legacy_start: As in `PushTEnv`.
    """

    mirror: bool = False
    image_size: int | None = None
    horizon: int = 300
    stop_at_success: bool = True
    legacy_start: bool = True

    name = "pusht"
    footprint = Footprint(first=80, further=2)
    control_hz = 10
    metric = "score"
    other_metrics = ("final_coverage", "max_coverage")
    obs_presets = {"state": ("state",), "rgb": ("agent_pos", IMAGE_KEY)}  # noqa: RUF012
    state_key = "state"
    state_layout = ("position:2", "position:2", "other")
    action_layout = ("position:2",)
    position_unit = "px"
    replay_tolerance = 1.0
    has_goals = True
    packages = PACKAGES

    def __post_init__(self) -> None:
        require_count("task.horizon", self.horizon)
        if self.image_size is not None:
            require_image_size(self.image_size)

    @property
    def max_steps(self) -> int:
        return self.horizon

    @property
    def default_num_envs(self) -> int:
        return 8  # Its steps are so cheap that batching the policy's calls matters more than a core for each.

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        image_size = self.image_size or IMAGE_SIZE
        return partial(PushTEnv, IMAGE_KEY in keys, image_size, self.stop_at_success, self.legacy_start)

    def fitted_to(self, episodes: Episodes) -> Self:
        return replace(self, image_size=self.image_size or stored_size(episodes))

    def unused_settings(self, obs_keys: Collection[str], has_data_path: bool) -> dict[str, str]:
        return {} if IMAGE_KEY in obs_keys else {"image_size": NO_IMAGE_IS_OBSERVED}

    def adapt(self, episodes: Episodes) -> Episodes:
        """Add the column `agent_pos`: an image policy may know where the agent is, but not where the block is."""
        episodes = with_frames_of_size(episodes, self.image_size)
        if episodes.has("agent_pos") or not has_pusht_state(episodes):
            return episodes
        return MappedEpisodes(episodes, {"agent_pos": "state[:2]"})

    def check_data(self, episodes: Episodes, obs_keys: Sequence[str]) -> None:
        if episodes.metadata.get(FILE_NAMES, {}).get("action") == "rel_actions":
            raise PfpError(
                f"{episodes.path} has only relative actions, and task=pusht takes targets. Pass task=pusht_pose."
            )
        require_only_t_blocks(episodes)
        super().check_data(episodes, obs_keys)

    def complete_dataset_settings(self, settings: DatasetSettings, obs_keys: Sequence[str]) -> DatasetSettings:
        if "agent_pos" in obs_keys and "state" not in obs_keys:
            settings = replace(settings, state_layout=settings.state_layout or ["position:2"])
        return super().complete_dataset_settings(settings, obs_keys)

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        first_state = episodes.read("state", episode, 0, 1)[0]
        return {"options": {"state": first_state}}

    def default_data(self, keys: Collection[str]) -> Path:
        return fetch_zip(DATA_URL, cache_root() / "downloads" / "pusht", _DATA_MEMBER, _MAX_DATA_BYTES, DATA_DIGEST)

    def augmentation(self) -> Augmentation | None:
        return mirror_half if self.mirror else None

    def reflection(self) -> Callable[[str, NDArray], NDArray] | None:
        return reflect if self.mirror else None


def require_only_t_blocks(episodes: Episodes) -> None:
    if others := set(episodes.metadata.get(BLOCK_SHAPES, ())) - {"T"}:
        raise PfpError(
            f"{episodes.path} has blocks of the shapes {', '.join(sorted(others))}, and pfp's Push-T has only the "
            "T. To train on it without a simulator, pass task=real."
        )


def reflect(column: str, values: NDArray) -> NDArray:
    """Reflect an observed column, or the actions, across the goal's axis."""
    if column != "action" and column not in _MIRROR_OF_COLUMN:
        raise PfpError(f"task.mirror cannot reflect the observed {column!r}. Set task.mirror=false.")
    return _MIRROR_OF_COLUMN.get(column, mirror_points)(values)


def mirror_half(batch: Batch) -> Batch:
    """Reflect each sample with probability 1/2: its observations, goals, future frames and actions together."""
    chosen = is_mirrored(batch["key"])
    mirrored = dict(batch)
    for name, array in batch.items():
        holds_frames = "/" in name  # As in "obs/state" and "goal/img".
        holds_features = array.dtype == np.float16  # Those were read from the cache of mirrored frames.
        if (holds_frames and not holds_features) or name == "action":
            mirrored[name] = array.copy()
            mirrored[name][chosen] = reflect(name.rpartition("/")[2], array[chosen])
    return mirrored
