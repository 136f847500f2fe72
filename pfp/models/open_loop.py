"""Validating a world model by open-loop rollouts, in which it is fed its own predictions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from einops import rearrange
from torch import Tensor

from pfp.data.sampling.windows import Mixture, frames_of
from pfp.models.model import Tensors, ValidationReport, image_grid, split_batch

if TYPE_CHECKING:
    from pfp.models.world_model import WorldModel

_ROLLOUTS = 128
_BATCH_SIZE = 16
_VISUALIZED_ROLLOUTS = 3


def report(model: "WorldModel", train: Mixture, valid: Mixture) -> ValidationReport:
    """Measure the error after `open_loop_steps` beside two baselines and a control, and decode held-out rollouts."""
    metrics: dict[str, float] = {}
    mean_frame = _mean_frame(model, train)
    for split, windows in {"train": train, "valid": valid}.items():
        steps, long_windows = _longest_windows(model, windows)
        if not model.cannot_plan:
            errors = {**_mean_errors(model, long_windows, mean_frame), "steps": steps}
            metrics.update({f"open_loop/{split}/{name}": value for name, value in errors.items()})

    images = _image_grid(model, model.evenly_spaced_batch(long_windows, _VISUALIZED_ROLLOUTS))
    return ValidationReport(metrics, None if images is None else image_grid(images))


def _longest_windows(model: "WorldModel", windows: Mixture) -> tuple[int, Mixture]:
    """Return a number of steps, and windows of that length: `open_loop_steps`, or fewer if no episode is as long."""
    first_action = model.spec.action_offsets[0]
    history_actions = -model.spec.obs_offsets[0]
    for steps in range(model.open_loop_steps, 0, -1):
        span = steps * model.step_size
        longer_spec = replace(
            model.spec,
            action_offsets=tuple(range(first_action, first_action + history_actions + span)),
            future_offsets=tuple(range(model.step_size, span + 1, model.step_size)),
        )
        long_windows = windows.with_spec(longer_spec)
        if long_windows:
            break
    return steps, long_windows


def _mean_frame(model: "WorldModel", train: Mixture) -> Tensors:
    """Return the mean latents of training frames, each (1, 1, ...): the best constant prediction."""
    batches = model.evenly_spaced_batches(train.with_spec(model.preprocessor.spec), _ROLLOUTS, _BATCH_SIZE)
    latents = [model.encode(frames_of(batch)) for batch in batches]
    return {name: torch.cat([block[name] for block in latents]).mean(dim=0, keepdim=True) for name in latents[0]}


def _mean_errors(model: "WorldModel", windows: Mixture, mean_frame: Tensors) -> dict[str, float]:
    batch = model.evenly_spaced_batch(windows, _ROLLOUTS)
    batch["shuffled_action"] = batch["action"].roll(len(batch["key"]) // 2, 0)
    errors = [_last_frame_errors(model, block, mean_frame) for block in split_batch(batch, _BATCH_SIZE)]
    return {name: float(torch.cat([block[name] for block in errors]).mean()) for name in errors[0]}


def _last_frame_errors(model: "WorldModel", batch: Tensors, mean_frame: Tensors) -> Tensors:
    """Return the (B,) mean squared errors of several predictions of the last frame, in the model's first latent."""
    window = model.window(batch)
    observed = len(model.spec.obs_offsets)
    history_actions = -model.spec.obs_offsets[0]

    latents = model.encode(window)
    history = _frames(latents, slice(observed))
    newest = model.encode(_frames(window, slice(observed - 1, observed)))
    predictions = {
        "from_history": model.imagine(history, batch["action"]),
        "from_one_frame": model.imagine(newest, batch["action"][:, history_actions:]),
        "shuffled_actions": model.imagine(history, batch["shuffled_action"]),
        "last_frame_repeated": history,
        "mean_frame": mean_frame,
    }

    measured = next(iter(latents))
    target = latents[measured][:, -1]
    return {
        name: rearrange((prediction[measured][:, -1] - target).square(), "b ... -> b (...)").mean(dim=1)
        for name, prediction in predictions.items()
    }


def _image_grid(model: "WorldModel", batch: Tensors) -> Tensor | None:
    """Return rows of images, in which time runs along a row. None if the model has no decoder.

    Each sample and camera has a row of true frames, one of their reconstructions, and one of predicted frames.
    """
    latents = model.encode(model.window(batch))
    reconstructed = model.draw(latents)
    if reconstructed is None:
        return None

    rows = [model.pixels(batch), reconstructed]
    if not model.cannot_plan:
        observed = len(model.spec.obs_offsets)
        imagined = model.draw(model.imagine(_frames(latents, slice(observed)), batch["action"]))
        assert imagined is not None
        rows.append(torch.cat([reconstructed[:, :observed], imagined], dim=1))
    return rearrange(rows, "row b frame cam c h w -> (b cam row) frame c h w")


def _frames(tensors: Mapping[str, Tensor], frames: slice) -> Tensors:
    return {name: values[:, frames] for name, values in tensors.items()}
