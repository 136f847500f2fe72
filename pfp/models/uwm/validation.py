"""Whether each of the model's uses beats a guess that needs no model."""

from typing import TYPE_CHECKING

import torch
from einops import rearrange
from torch import Tensor

from pfp.data.sampling.windows import Mixture
from pfp.models.metrics import mean_over_recorded
from pfp.models.model import Tensors, ValidationReport, picture_of, split_batch

if TYPE_CHECKING:
    from pfp.models.uwm.policy import UnifiedWorldModel

_WINDOWS = 256
_WINDOWS_AT_ONCE = 16
_PICTURED_WINDOWS = 8


def report(model: "UnifiedWorldModel", valid: Mixture) -> ValidationReport:
    """Measure on the windows whose future was recorded. Those with actions are taken, if there are any."""
    windows = valid.labelled() or valid
    batch = model.evenly_spaced_batch(windows, _WINDOWS)
    batch["other_action"] = batch["action"].roll(len(batch["key"]) // 2, 0)
    is_whole = batch["future_recorded"].all(dim=1)
    if not is_whole.any():
        return ValidationReport()
    batch = {name: values[is_whole] for name, values in batch.items()}

    blocks = [_errors(model, block) for block in split_batch(batch, _WINDOWS_AT_ONCE)]
    metrics = {f"uses/{name}": float(torch.cat([block[name] for block in blocks]).mean()) for name in blocks[0]}

    stride = max(1, len(batch["key"]) // _PICTURED_WINDOWS)
    pictured = {name: values[::stride][:_PICTURED_WINDOWS] for name, values in batch.items()}
    guesses, truth = _frames(model, pictured)
    rows = [guesses["last_frame_repeated"], guesses.get("forward", guesses["video"]), truth]
    sheet = rearrange([images[:, -1] for images in rows], "row b cam c h w -> (cam row) b c h w")
    return ValidationReport(metrics, picture_of(sheet))


def _frames(model: "UnifiedWorldModel", batch: Tensors) -> tuple[Tensors, Tensor]:
    """Return guesses at the future frames by name, and the true ones, as (B, F or 1, cameras, 3, h, w) images."""
    observed = model.observed(batch)
    chunks: dict[str, Tensor | None] = {"video": None}
    if batch["labelled"].all():
        for name, column in {"forward": "action", "forward_with_other_actions": "other_action"}.items():
            chunks[name] = model.preprocessor.normalize_actions(batch[column], observed["anchor"])
    guesses = {name: model.space.decode(model.imagine_frames(observed, chunk)) for name, chunk in chunks.items()}

    history = len(model.spec.obs_offsets)
    images = model.space.resized(model.pixels(batch, slice(history - 1, None)))
    return {**guesses, "last_frame_repeated": images[:, :1]}, images[:, 1:]


def _errors(model: "UnifiedWorldModel", batch: Tensors) -> Tensors:
    """Return (B,) mean squared errors: of colours from 0 to 1, and of normalised actions."""
    guesses, truth = _frames(model, batch)
    errors = {f"frames/{name}": (guess - truth).square().flatten(1).mean(dim=1) for name, guess in guesses.items()}
    if not batch["labelled"].all():
        return errors

    anchor = model.observed(batch)["anchor"]
    recorded = model.preprocessor.normalize_actions(batch["action"], anchor)
    inferred = model.preprocessor.normalize_actions(model.infer_actions(batch), anchor)
    as_video = {**batch, "labelled": torch.zeros_like(batch["labelled"])}  # As `pfp label` runs it: with no state.
    mean_action = model.dynamics.preprocessor.actions.mean.expand_as(batch["action"])
    for name, guess in {
        "inverse": inferred,
        "inverse_from_video": model.preprocessor.normalize_actions(model.infer_actions(as_video), anchor),
        "mean_action": model.preprocessor.normalize_actions(mean_action, anchor),
    }.items():
        errors[f"actions/{name}"] = mean_over_recorded((guess - recorded).square(), batch["recorded"])
    return errors
