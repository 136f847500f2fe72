"""What a latent world model needs of pfp."""

from collections.abc import Mapping
from typing import Any

from pfp.core.errors import require_count
from pfp.models.declaration import Declaration, DynamicsWindow, ReplaceablePart

_REPLACEABLE = {
    "predictor": ReplaceablePart(tensors=("predictor.", "embedders."), frees=("model.use_predictor",)),
    "decoder": ReplaceablePart(
        tensors=("decoder.",), frees=("model.use_decoder",), source_setting="model.decoder.source"
    ),
}


def declare(settings: Mapping[str, Any]) -> Declaration:
    """It declares no losses, because it has one for each observed vector. The model's `loss_names` lists them."""
    require_count("model.prediction_offset", settings["prediction_offset"])
    imagined_steps = settings.get("imagined_steps", 1)
    require_count("model.imagined_steps", imagined_steps)
    return Declaration(
        window=DynamicsWindow(future_frames=settings["prediction_offset"] * imagined_steps),
        controller="planning",
        needs_pixels=bool(settings["use_decoder"]),
        weight_settings=("use_predictor", "use_decoder", "join", "standardize"),
        replaceable=_REPLACEABLE,
        unused_settings=_unused_settings(settings),
    )


def _unused_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    unused: dict[str, str] = {}
    if not settings["use_decoder"]:
        keys = ["model.decoder", "model.rates.decoder", "model.lpips"]
        unused.update(dict.fromkeys(keys, "model.use_decoder is false"))
    if not settings["use_predictor"]:
        keys = ["model.predictor", "model.rates.predictor", "model.rates.embedders", "model.imagined_steps", "planner"]
        unused.update(dict.fromkeys(keys, "model.use_predictor is false"))
    if settings["join"] == "tokens":
        keys = ["model.embedding_size", "model.embedding_sizes", "model.repeats"]
        unused.update(dict.fromkeys(keys, "with model.join=tokens, each embedding is one token of the backbone's size"))
    if settings["predictor"].get("width") is None:
        unused["model.predictor.gated"] = "model.predictor.width is null"
    return unused
