"""What ACT needs of pfp."""

from collections.abc import Mapping
from typing import Any

from pfp.models.declaration import Declaration, require_weight

_PLAIN_LOSS = "ACT's loss is the mean absolute error of all of an action's columns"


def declare(settings: Mapping[str, Any]) -> Declaration:
    return Declaration(
        losses={"actions": 1.0, "kl": require_weight("model.kl_weight", settings["kl_weight"])},
        weight_settings=("heads",),
        unused_settings={"model.loss": _PLAIN_LOSS, "model.loss_weights": _PLAIN_LOSS},
    )
