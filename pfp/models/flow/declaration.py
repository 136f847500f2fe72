"""What flow matching needs of pfp."""

from collections.abc import Mapping
from typing import Any

from pfp.models.declaration import Declaration, policy_parts


def declare(settings: Mapping[str, Any]) -> Declaration:
    return Declaration(
        weight_settings=("rotations", "prediction", "noise", "precondition"),
        inherited_settings=("precondition",),
        replaceable=policy_parts("rotations", "prediction", "noise"),
        trains_with_muon=True,
    )
