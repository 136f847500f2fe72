"""Which episodes to play, and how."""

from dataclasses import dataclass
from typing import Any

from pfp.core.errors import PfpError, require_count
from pfp.tasks.base import FIRST_REPORT_SEED

_SEED_LIMIT = 2**32


@dataclass
class RolloutSettings:
    """The `rollout.*` keys.

    Attributes:
        episodes: How many to play. Their seeds count up from `first_seed`.
        num_envs: Simulators that run at once. None is by the task and the device; see `pool_size`.
        max_steps: Of an episode. None is the task's limit.
        videos: How many of the first episodes get a video.
        timeout: Seconds after which a silent simulator counts as hung.
        allow_errors: Accept a score although the simulator failed in some episodes.
        in_process: Run the simulators in this process, without workers.
        ensemble: Average overlapping action chunks. None is as in training.
        delay_steps: How long each chunk but the first takes to compute, while the last one runs on.
        chunking: How the two are joined. None is the best way that the policy has.
    """

    episodes: int = 50
    first_seed: int = FIRST_REPORT_SEED
    num_envs: int | None = None
    max_steps: int | None = None
    videos: int = 2
    timeout: float = 120.0
    allow_errors: bool = False
    in_process: bool = False
    ensemble: bool | None = None
    delay_steps: int = 0
    chunking: str | None = None

    def __post_init__(self) -> None:
        for name in ("episodes", "first_seed", "videos", "delay_steps"):
            require_count(f"rollout.{name}", getattr(self, name), minimum=0)
        for name in ("num_envs", "max_steps"):
            if getattr(self, name) is not None:
                require_count(f"rollout.{name}", getattr(self, name))
        if not self.timeout > 0:
            raise PfpError(f"rollout.timeout must be above 0 seconds, but is {self.timeout}.")
        if self.first_seed + self.episodes > _SEED_LIMIT:
            raise PfpError(f"Episode seeds must stay below 2**32, but rollout.first_seed is {self.first_seed}.")

    @property
    def for_controller(self) -> dict[str, Any]:
        """The keywords that it gives `controller_for`."""
        return {"ensemble": self.ensemble, "delay_steps": self.delay_steps, "chunking": self.chunking}

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.episodes)
