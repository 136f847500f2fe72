"""Validating a world model on its own predictions, several steps ahead."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from einops import rearrange
from torch import Tensor

from pfp.data.sampling.windows import Mixture, frames_of
from pfp.models.model import Tensors, ValidationReport, picture_of, split_batch

if TYPE_CHECKING:
    from pfp.models.world_model import WorldModel

_ROLLOUTS = 128
_ROLLOUTS_AT_ONCE = 16
_PICTURED_ROLLOUTS = 3


def report(model: "WorldModel", train: Mixture, valid: Mixture) -> ValidationReport:
    """Measure the error after `open_loop_steps` beside two baselines and a control, and draw some held-out rollouts."""
    metrics: dict[str, float] = {}
    mean_frame = _mean_frame(model, train)
    for side, windows in {"train": train, "valid": valid}.items():
        steps, long_windows = _longest_windows(model, windows)
        if not model.cannot_plan:
            errors = {**_mean_errors(model, long_windows, mean_frame), "steps": steps}
            metrics.update({f"open_loop/{side}/{name}": value for name, value in errors.items()})

    images = _pictured_frames(model, model.evenly_spaced_batch(long_windows, _PICTURED_ROLLOUTS))
    return ValidationReport(metrics, None if images is None else picture_of(images))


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
    """Return the mean latents of training frames, each (1, 1, ...): the best guess that looks at nothing."""
    batches = model.evenly_spaced_batches(train.with_spec(model.preprocessor.spec), _ROLLOUTS, _ROLLOUTS_AT_ONCE)
    latents = [model.encode(frames_of(batch)) for batch in batches]
    return {name: torch.cat([block[name] for block in latents]).mean(dim=0, keepdim=True) for name in latents[0]}


def _mean_errors(model: "WorldModel", windows: Mixture, mean_frame: Tensors) -> dict[str, float]:
    batch = model.evenly_spaced_batch(windows, _ROLLOUTS)
    batch["shuffled_action"] = batch["action"].roll(len(batch["key"]) // 2, 0)
    errors = [_last_frame_errors(model, block, mean_frame) for block in split_batch(batch, _ROLLOUTS_AT_ONCE)]
    return {name: float(torch.cat([block[name] for block in errors]).mean()) for name in errors[0]}


def _last_frame_errors(model: "WorldModel", batch: Tensors, mean_frame: Tensors) -> Tensors:
    """Return the (B,) mean squared errors of several guesses at the last frame, in the first of the model's latents."""
    window = model.window(batch)
    observed = len(model.spec.obs_offsets)
    history_actions = -model.spec.obs_offsets[0]

    latents = model.encode(window)
    history = _frames(latents, slice(observed))
    newest = model.encode(_frames(window, slice(observed - 1, observed)))
    guesses = {
        "from_history": model.imagine(history, batch["action"]),
        "from_one_frame": model.imagine(newest, batch["action"][:, history_actions:]),
        "shuffled_actions": model.imagine(history, batch["shuffled_action"]),
        "last_frame_repeated": history,
        "mean_frame": mean_frame,
    }

    measured = next(iter(latents))
    truth = latents[measured][:, -1]
    return {
        name: rearrange((guess[measured][:, -1] - truth).square(), "b ... -> b (...)").mean(dim=1)
        for name, guess in guesses.items()
    }


def _pictured_frames(model: "WorldModel", batch: Tensors) -> Tensor | None:
    """Return rows of images, in which time runs along a row. None if the model cannot draw.

    Each sample and camera has a row of true frames, one of their reconstructions, and one of imagined frames.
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
