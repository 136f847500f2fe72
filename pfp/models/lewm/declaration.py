"""What LeWorldModel needs of pfp."""

from collections.abc import Mapping
from typing import Any

from pfp.core.errors import require_count
from pfp.models.declaration import PROPRIO_KEYS, Declaration, DynamicsWindow, require_weight


def declare(settings: Mapping[str, Any]) -> Declaration:
    require_count("model.imagined_steps", settings["imagined_steps"])
    losses = {"prediction": 1.0, "sigreg": require_weight("model.sigreg_weight", settings["sigreg_weight"])}
    unused = dict.fromkeys(PROPRIO_KEYS, "LeWM has one latent for all that it observes")
    if settings["use_decoder"]:
        losses["decoder"] = 1.0
    else:
        unused["model.decoder"] = "model.use_decoder is false"
    return Declaration(
        window=DynamicsWindow(future_frames=settings["imagined_steps"]),
        controller="planning",
        losses=losses,
        needs_pixels=bool(settings["use_decoder"]),
        couples_samples=True,
        joins_ranks=True,
        unused_settings=unused,
    )
