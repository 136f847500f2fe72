"""What the Unified World Model needs of pfp."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pfp.core.errors import require_choice, require_count
from pfp.models.declaration import (
    ACTION_FIELDS,
    PROPRIO_KEYS,
    ChunkWindow,
    Declaration,
    ReplaceablePart,
    require_weight,
)

# A model that was trained on videos has seen no actions.
_ACTIONS = ReplaceablePart(
    tensors=("transformer.action_", "preprocessor.action", "dynamics.preprocessor.action"),
    frees=ACTION_FIELDS,
)
_CAMERAS = ReplaceablePart(
    tensors=("backbone.", "transformer.features.", "transformer.frame_positions"), frees=("spec.cameras",)
)
_STATE = ReplaceablePart(
    tensors=(
        "backbone.state.",
        "transformer.state.",
        "preprocessor.vectors.",
        "preprocessor.input_ranges.",
        "preprocessor.language.",
        "dynamics.preprocessor.vectors.",
        "dynamics.preprocessor.input_ranges.",
    ),
    frees=("spec.vectors", "spec.state_key", "spec.state_layout", "spec.language", "model.relative", "model.features"),
)


def declare(settings: Mapping[str, Any]) -> Declaration:
    require_count("model.future_frames", settings["future_frames"])
    require_choice("model.acts_by", settings["acts_by"], ("policy", "planning"))
    return Declaration(
        window=ChunkWindow(future_frames=settings["future_frames"]),
        controller="planning" if settings["acts_by"] == "planning" else "chunks",
        losses={"actions": 1.0, "images": require_weight("model.image_weight", settings["image_weight"])},
        accepts_videos=True,
        needs_pixels=True,
        has_frozen_encoder=settings["vae"]["source"] is not None,
        weight_settings=("prediction", "train_steps"),
        replaceable=_replaceable(settings),
        unused_settings=dict.fromkeys(PROPRIO_KEYS, "the Unified World Model predicts only images"),
    )


def _replaceable(settings: Mapping[str, Any]) -> dict[str, ReplaceablePart]:
    observed = {"cameras": _CAMERAS, "state": _STATE}
    if settings.get("network") == "paper":  # Each of its modulations reads the features and the state directly.
        require_count("model.layers", settings["layers"])
        blocks = [f"transformer.blocks.{layer}.modulation." for layer in range(settings["layers"])]
        for name, part in observed.items():
            observed[name] = replace(part, tensors=(*part.tensors, *blocks, "transformer.last_modulation."))
    return {"actions": _ACTIONS, **observed}
