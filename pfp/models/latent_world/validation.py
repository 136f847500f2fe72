"""What a world model's validation measures: one step on every window, and open-loop rollouts on some."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pfp.data.sampling.windows import Mixture
from pfp.models.latent_world.tokens import VISUAL
from pfp.models.model import Review, Tensors, picture_of

if TYPE_CHECKING:
    from pfp.models.latent_world.model import LatentWorldModel

_ROLLOUTS, _AT_ONCE, _PICTURED = 128, 16, 3


def _spans(model: "LatentWorldModel") -> dict[str, slice]:
    """Of the predictions: all, those of frames past the history, and the first of those."""
    first = max(0, len(model.spec.obs_offsets) - len(model.spec.future_offsets))
    return {"window": slice(None), "predicted": slice(first, None), "next": slice(first, first + 1)}


def metric_names(model: "LatentWorldModel") -> list[str]:
    modalities = list(model.embedders.shares) if model.predictor else []
    pictures = ["reconstructed", *["imagined"] * bool(model.predictor)] if model.decoder else []
    return [
        *("loss", *(f"loss_{name}" for name in model.loss_names)),
        *(f"{name}_error_{span}" for name in modalities for span in _spans(model)),
        *(f"{kind}_{name}" for kind in pictures for name in model.image_metrics.names),
    ]


def measure(model: "LatentWorldModel", batch: Tensors) -> Tensors:
    """Each of `metric_names`, as (B,)."""
    latents, predicted, errors = model.errors(batch)
    losses = model.sample_losses(model.losses(batch, latents, errors), batch)
    values = {"loss": losses.pop("total"), **{f"loss_{name}": own for name, own in losses.items()}}
    for span, frames in _spans(model).items():
        values.update({f"{name}_error_{span}": own[:, frames].mean(dim=1) for name, own in errors.items()})
    for kind, own in {"reconstructed": latents, "imagined": predicted}.items():
        if model.decoder and own:
            measured = model.image_metrics(model.decode(own[VISUAL][:, -1:])[0], model.pixels(batch, slice(-1, None)))
            values.update({f"{kind}_{name}": value for name, value in measured.items()})
    return values


def review(model: "LatentWorldModel", train: Mixture, valid: Mixture) -> Review:
    """`open_loop_steps` steps ahead, or fewer where no episode is that long, which `steps` then says."""
    reviewed = Review()
    for side, windows in {"train": train, "valid": valid}.items():
        for steps in range(model.open_loop_steps, 0, -1):
            span, first = steps * model.step_size, model.spec.action_offsets[0]
            longer = replace(
                model.spec,
                action_offsets=tuple(range(first, first - model.spec.obs_offsets[0] + span)),
                future_offsets=tuple(range(model.step_size, span + 1, model.step_size)),
            )
            if long_windows := windows.with_spec(longer):
                break
        if model.predictor:
            batch = model.spread_batch(long_windows, _ROLLOUTS)
            batch["shuffled"] = batch["action"].roll(len(batch["key"]) // 2, 0)
            blocks = zip(*(values.split(_AT_ONCE) for values in batch.values()), strict=True)
            errors = [_open_loop_errors(model, dict(zip(batch, block, strict=True))) for block in blocks]
            means = {name: float(torch.cat([own[name] for own in errors]).mean()) for name in errors[0]}
            reviewed.metrics.update(
                {f"open_loop/{side}/{name}": own for name, own in {**means, "steps": steps}.items()}
            )
    if model.decoder:
        reviewed.picture = picture_of(_frames(model, model.spread_batch(long_windows, _PICTURED)))
    return reviewed


def _open_loop_errors(model: "LatentWorldModel", batch: Tensors) -> Tensors:
    """(B,) mean squared errors of the last frame's visual latents."""
    window, frames, before = model.window(batch), len(model.spec.obs_offsets), -model.spec.obs_offsets[0]
    latents = model.encode(window)
    history = {name: own[:, :frames] for name, own in latents.items()}
    newest = model.encode({key: own[:, frames - 1 : frames] for key, own in window.items()})
    guesses = {
        "from_history": model.imagine(history, batch["action"]),
        "from_one_frame": model.imagine(newest, batch["action"][:, before:]),
        "shuffled_actions": model.imagine(history, batch["shuffled"]),
        "last_frame_repeated": history,
    }
    return {
        name: (own[VISUAL][:, -1] - latents[VISUAL][:, -1]).square().mean(dim=(1, 2)) for name, own in guesses.items()
    }


def _frames(model: "LatentWorldModel", batch: Tensors) -> Tensor:
    """Time runs along a row. For each sample and camera: the true frames, their reconstruction, and the imagined."""
    latents, frames = model.encode(model.window(batch)), len(model.spec.obs_offsets)
    rows = [model.pixels(batch), model.decode(latents[VISUAL])[0]]
    if model.predictor:
        imagined = model.imagine({name: own[:, :frames] for name, own in latents.items()}, batch["action"])
        rows.append(torch.cat([rows[1][:, :frames], model.decode(imagined[VISUAL])[0]], dim=1))
    return torch.stack(rows, dim=3).movedim(1, 3).flatten(0, 2)
