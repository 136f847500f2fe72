"""What VQ-BeT needs of pfp."""

from collections.abc import Mapping
from typing import Any

from pfp.models.declaration import ChunkWindow, Declaration, require_weight


def declare(settings: Mapping[str, Any]) -> Declaration:
    fixed_loss = "VQ-BeT has its own losses, of which model.offset_weight sets the balance"
    unused = {"model.loss": fixed_loss, "model.loss_weights": fixed_loss}
    if settings["offset_codes"] == "recorded":
        unused["model.draws"] = "with model.offset_codes=recorded, training draws nothing at random"

    return Declaration(
        window=ChunkWindow(earlier_actions=settings.get("every_frame", False)),
        history_settings=("every_frame",),
        losses={"codes": 1.0, "offsets": require_weight("model.offset_weight", settings["offset_weight"])},
        inherited_settings=("shared_offsets_past", "offset_unit"),
        unused_settings=unused,
    )
