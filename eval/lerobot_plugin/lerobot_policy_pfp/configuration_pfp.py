"""The settings in an exported folder's `config.json`."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

from lerobot.configs.policies import PreTrainedConfig

TRAINED_ELSEWHERE = "A pfp policy is trained by `pfp train`, and brought here by `pfp export format=lerobot`."


@PreTrainedConfig.register_subclass("pfp")
@dataclass
class PfpConfig(PreTrainedConfig):
    """`seed`, `clamp` and `guard` are those of a `pfp.Controller`. The bundle normalises by itself."""

    seed: int = 0
    clamp: bool | None = None
    guard: bool = True
    action_feature_names: list[str] | None = None
    normalization_mapping: dict[str, Any] = field(default_factory=dict)

    @property
    def observation_delta_indices(self) -> None:
        return None

    @property
    def action_delta_indices(self) -> None:
        return None

    @property
    def reward_delta_indices(self) -> None:
        return None

    def get_optimizer_preset(self) -> NoReturn:
        raise NotImplementedError(TRAINED_ELSEWHERE)

    def get_scheduler_preset(self) -> None:
        return None

    def validate_features(self) -> None:
        """The Controller checks each observation against the bundle."""
