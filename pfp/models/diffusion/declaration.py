"""What Diffusion Policy needs of pfp."""

from collections.abc import Mapping
from typing import Any

from pfp.models.declaration import ChunkWindow, Declaration, policy_parts


def declare(settings: Mapping[str, Any]) -> Declaration:
    return Declaration(
        window=ChunkWindow(earlier_actions=settings.get("every_frame", False)),
        history_settings=("every_frame",),
        weight_settings=("prediction", "train_steps", "betas"),
        replaceable=policy_parts("prediction"),
    )
