"""What GR-1 needs of pfp."""

from collections.abc import Mapping
from typing import Any

from pfp.core.errors import require_count
from pfp.models.declaration import ACTION_FIELDS, ChunkWindow, Declaration, ReplaceablePart, require_weight

# A model that was trained on videos has seen no actions and no state, and perhaps other cameras.
_REPLACEABLE = {
    "actions": ReplaceablePart(
        tensors=("action_head.", "action_queries", "preprocessor.action"),
        frees=("model.relative", *ACTION_FIELDS),
    ),
    "cameras": ReplaceablePart(tensors=("scales", "shifts", "image_queries"), frees=("spec.cameras",)),
    "state": ReplaceablePart(
        tensors=(
            "backbone.state.",
            "state_",
            "preprocessor.vectors.",
            "preprocessor.input_ranges.",
            "preprocessor.language.",
        ),
        frees=(
            "spec.vectors",
            "spec.state_key",
            "spec.state_layout",
            "spec.language",
            "model.relative",
            "model.features",
        ),
    ),
}


def declare(settings: Mapping[str, Any]) -> Declaration:
    require_count("model.future_frames", settings["future_frames"])
    return Declaration(
        window=ChunkWindow(future_frames=settings["future_frames"]),
        losses={"actions": 1.0, "images": require_weight("model.image_weight", settings["image_weight"])},
        accepts_videos=True,
        needs_pixels=True,
        replaceable=_REPLACEABLE,
        unused_settings={"model.draws": "GR-1 draws no noise"},
    )
