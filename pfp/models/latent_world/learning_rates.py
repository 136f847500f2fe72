"""Which parts of a latent world model are trained, and their learning rates."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from pfp.core.errors import PfpError, require_choice
from pfp.models.model import decay_groups

# The keys of `model.rates`, and the model's attribute for each.
PARTS = {"encoder": "backbone", "embedders": "embedders", "predictor": "predictor", "decoder": "decoder"}
_DYNAMICS = ("embedders", "predictor")


def freeze_untrained(model: nn.Module, rates: Mapping[str, float | None]) -> dict[str, float | None]:
    """Freeze the parts that nothing trains. Return the others' learning rates by attribute; None is `optimizer.lr`."""
    for name, rate in rates.items():
        require_choice("A key of model.rates", name, PARTS)
        if not (rate is None or (isinstance(rate, int | float) and rate >= 0)):
            raise PfpError(f"model.rates.{name} must be null, 0 or a learning rate, but is {rate!r}.")

    trained = {}
    for name, attribute in PARTS.items():
        part = getattr(model, attribute)
        if part is None:
            continue
        gets_no_gradient = model.predictor is None and name != "decoder"
        if rates.get(name) == 0 or gets_no_gradient:
            part.requires_grad_(False)
        if any(parameter.requires_grad for parameter in part.parameters()):
            trained[attribute] = rates.get(name)

    if rates.get("encoder") and "backbone" not in trained:
        raise PfpError("model.rates.encoder needs a predictor and a trainable backbone, such as dinov2_trainable.")
    if not trained:
        raise PfpError("Nothing would be trained. Check model.rates, model.use_predictor and model.use_decoder.")
    return trained


def optimizer_groups(model: nn.Module, rates: Mapping[str, float | None], decayed: str) -> list[dict[str, Any]]:
    """Group the parts that `freeze_untrained` returned the `rates` of.

    Args:
        decayed: `weights` decays every part's matrices. `dynamics` decays all of the predictor and the embedders, and
            nothing else, as DINO-WM does with AdamW for those and Adam for the rest.
    """
    groups = []
    for attribute, rate in rates.items():
        part = getattr(model, attribute)
        settings = {"lr": rate} if rate else {}
        if decayed == "weights":
            groups += decay_groups(part, **settings)
            continue
        if attribute not in _DYNAMICS:
            settings["weight_decay"] = 0.0
        groups.append({"params": [parameter for parameter in part.parameters() if parameter.requires_grad], **settings})
    return [group for group in groups if group["params"]]
