"""The error of each inference mode, beside a baseline that needs no model."""

from typing import TYPE_CHECKING

import torch
from einops import rearrange
from torch import Tensor

from pfp.data.sampling.windows import Mixture
from pfp.models.metrics import mean_over_recorded
from pfp.models.model import Tensors, ValidationReport, image_grid, split_batch

if TYPE_CHECKING:
    from pfp.models.uwm.policy import UnifiedWorldModel

_WINDOWS = 256
_BATCH_SIZE = 16
_VISUALIZED_WINDOWS = 8


def report(model: "UnifiedWorldModel", valid: Mixture) -> ValidationReport:
    """Measure on the windows whose future frames are no padding. Those with actions are taken, if there are any."""
    windows = valid.labelled() or valid
    batch = model.evenly_spaced_batch(windows, _WINDOWS)
    batch["other_action"] = batch["action"].roll(len(batch["key"]) // 2, 0)
    is_unpadded = batch["future_recorded"].all(dim=1)
    if not is_unpadded.any():
        return ValidationReport()
    batch = {name: values[is_unpadded] for name, values in batch.items()}

    blocks = [_errors(model, block) for block in split_batch(batch, _BATCH_SIZE)]
    metrics = {f"uses/{name}": float(torch.cat([block[name] for block in blocks]).mean()) for name in blocks[0]}

    stride = max(1, len(batch["key"]) // _VISUALIZED_WINDOWS)
    visualized = {name: values[::stride][:_VISUALIZED_WINDOWS] for name, values in batch.items()}
    predictions, target = _frames(model, visualized)
    rows = [predictions["last_frame_repeated"], predictions.get("forward", predictions["video"]), target]
    grid = rearrange([images[:, -1] for images in rows], "row b cam c h w -> (cam row) b c h w")
    return ValidationReport(metrics, image_grid(grid))


def _frames(model: "UnifiedWorldModel", batch: Tensors) -> tuple[Tensors, Tensor]:
    """Return predictions of the future frames by name, and their targets, as (B, F or 1, cameras, 3, h, w) images."""
    observed = model.observed(batch)
    chunks: dict[str, Tensor | None] = {"video": None}
    if batch["labelled"].all():
        for name, column in {"forward": "action", "forward_with_other_actions": "other_action"}.items():
            chunks[name] = model.preprocessor.normalize_actions(batch[column], observed["anchor"])
    predictions = {name: model.space.decode(model.imagine_frames(observed, chunk)) for name, chunk in chunks.items()}

    history = len(model.spec.obs_offsets)
    images = model.space.resized(model.pixels(batch, slice(history - 1, None)))
    return {**predictions, "last_frame_repeated": images[:, :1]}, images[:, 1:]


def _errors(model: "UnifiedWorldModel", batch: Tensors) -> Tensors:
    """Return (B,) mean squared errors: of colours from 0 to 1, and of normalised actions."""
    predictions, target = _frames(model, batch)
    errors = {
        f"frames/{name}": (prediction - target).square().flatten(1).mean(dim=1)
        for name, prediction in predictions.items()
    }
    if not batch["labelled"].all():
        return errors

    anchor = model.observed(batch)["anchor"]
    actions = model.preprocessor.normalize_actions(batch["action"], anchor)
    inferred = model.preprocessor.normalize_actions(model.infer_actions(batch), anchor)
    as_video = {**batch, "labelled": torch.zeros_like(batch["labelled"])}  # As `pfp label` runs it: with no state.
    mean_action = model.dynamics.preprocessor.actions.mean.expand_as(batch["action"])
    for name, prediction in {
        "inverse": inferred,
        "inverse_from_video": model.preprocessor.normalize_actions(model.infer_actions(as_video), anchor),
        "mean_action": model.preprocessor.normalize_actions(mean_action, anchor),
    }.items():
        errors[f"actions/{name}"] = mean_over_recorded((prediction - actions).square(), batch["recorded"])
    return errors
