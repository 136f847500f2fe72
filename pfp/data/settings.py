"""How a dataset becomes samples: the `dataset.*` keys."""

from dataclasses import dataclass

from pfp.errors import PfpError, require_count


@dataclass
class DatasetSettings:
    subs_factor: int = 1
    action_offset: int = 0
    n_points: int = 128
    train_fraction: float = 0.9
    split_seed: int = 0
    max_episodes: int | None = None
    action_layout: list[str] | None = None
    state_layout: list[str] | None = None
    control_hz: float | None = None

    def __post_init__(self) -> None:
        require_count("dataset.subs_factor", self.subs_factor)
        require_count("dataset.action_offset", self.action_offset, minimum=0)
        require_count("dataset.n_points", self.n_points)
        if self.max_episodes is not None:
            require_count("dataset.max_episodes", self.max_episodes)
        if not 0 < self.train_fraction <= 1:
            raise PfpError(f"dataset.train_fraction must be above 0 and at most 1, but is {self.train_fraction}.")
        if self.control_hz is not None and not self.control_hz > 0:
            raise PfpError(f"dataset.control_hz must be above 0, but is {self.control_hz}.")
