"""Which episodes to play, and how."""

from dataclasses import dataclass

from pfp.core.errors import PfpError, require_count
from pfp.tasks.base import FIRST_REPORT_SEED


@dataclass
class RolloutSettings:
    """The `rollout.*` keys. None stands for the task's own value, or the model's."""

    episodes: int = 50
    first_seed: int = FIRST_REPORT_SEED
    num_envs: int | None = None
    max_steps: int | None = None
    videos: int = 2
    timeout: float = 120.0
    allow_errors: bool = False
    in_process: bool = False
    ensemble: bool | None = None

    def __post_init__(self) -> None:
        for name in ("episodes", "first_seed", "videos"):
            require_count(f"rollout.{name}", getattr(self, name), minimum=0)
        for name in ("num_envs", "max_steps"):
            if getattr(self, name) is not None:
                require_count(f"rollout.{name}", getattr(self, name))
        if not self.timeout > 0:
            raise PfpError(f"rollout.timeout must be above 0 seconds, but is {self.timeout}.")
        if self.first_seed + self.episodes > 2**32:
            raise PfpError(f"Episode seeds must stay below 2**32, but rollout.first_seed is {self.first_seed}.")

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.episodes)
