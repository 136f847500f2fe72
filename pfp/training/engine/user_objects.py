"""Making a user's callbacks, algorithms and loggers safe to checkpoint and to resume."""

import io
import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from composer.algorithms import EMA, CutMix, LabelSmoothing, LayerFreezing, MixUp
from composer.callbacks import EarlyStopper, LoadCheckpoint, ThresholdStopper
from composer.core import Algorithm, Callback, Timestamp
from composer.loggers import LoggerDestination, WandBLogger
from composer.profiler import Profiler

from pfp.core.errors import PfpError, require_choice
from pfp.runs.checkpoint import load_plain_data
from pfp.training.engine.extras import Extras


def checked(extras: Extras) -> Extras:
    """Refuse what would break a promise of pfp's. Return `extras` with a profiler among the Trainer's arguments."""
    for section, kind in {"callbacks": Callback, "algorithms": Algorithm, "loggers": LoggerDestination}.items():
        for added in getattr(extras, section).values():
            if not isinstance(added, kind):
                raise PfpError(f"Each of the {section} must be a composer {kind.__name__}, but one is {added!r:.200}.")
    for added in extras.by_key.values():
        _require_allowed(added)
    require_plain_state(extras.by_key.values())

    profilers = [callback for callback in extras.callbacks.values() if isinstance(callback, Profiler)]
    if len(profilers) + ("profiler" in extras.trainer_objects) > 1:
        raise PfpError("A run can have only one profiler.")
    if not profilers:
        return extras
    others = {name: callback for name, callback in extras.callbacks.items() if callback is not profilers[0]}
    return replace(extras, callbacks=others, trainer_objects={**extras.trainer_objects, "profiler": profilers[0]})


def _require_allowed(added: Any) -> None:
    name = type(added).__name__
    if isinstance(added, EMA):
        raise PfpError(
            f"{name} would break pfp's promise that a run publishes the weights which it scored, since it swaps them "
            "at times of its own. pfp keeps an average already: see use_ema and ema.*."
        )
    if isinstance(added, WandBLogger):
        raise PfpError(f"{name} would break pfp's promise that a resumed run logs as one run. Set log_wandb=true.")
    if isinstance(added, LoadCheckpoint):
        raise PfpError(
            f"{name} would break pfp's promise that no checkpoint is loaded before it is known to hold no code. Use "
            "load_path= or resume_from=."
        )
    if isinstance(added, LayerFreezing):
        raise PfpError(
            f"{name} would break pfp's promise that a resumed run equals an unbroken one, since it takes parameters "
            "out of the optimizer."
        )
    if isinstance(added, MixUp | CutMix | LabelSmoothing):
        raise PfpError(f"{name} is for classifiers. It needs class labels, and pfp's batches have none.")
    if isinstance(added, Algorithm) and added.required_on_load():
        raise changes_the_model(name)


def require_watched_metrics(extras: Extras, validation_metrics: list[str]) -> None:
    """Refuse a stopper that would never see its metric. A run without validation has no `validation_metrics`."""
    for name, stopper in extras.callbacks.items():
        if not isinstance(stopper, EarlyStopper | ThresholdStopper):
            continue
        if not validation_metrics:
            raise PfpError(f"callbacks.{name} watches validation, and this run has none. See dataset.train_fraction.")
        require_choice(f"callbacks.{name}.dataloader_label", stopper.dataloader_label, ["valid"])
        require_choice(f"callbacks.{name}.monitor", stopper.monitor, validation_metrics)


def changes_the_model(culprit: str) -> PfpError:
    return PfpError(
        f"{culprit} changes the model's layers, which would break pfp's promise that a bundle loads by itself. Make "
        "that change in a backbone or a model of your own: see docs/extending.md."
    )


def require_plain_state(objects: Iterable[Any]) -> None:
    """Refuse state that only an unsafe load could read back, since its checkpoint would then be of no use."""
    for added in objects:
        buffer = io.BytesIO()
        try:
            torch.save(added.state_dict(), buffer)
            buffer.seek(0)
            load_plain_data(buffer)
        except (pickle.PickleError, TypeError, AttributeError) as error:
            raise PfpError(
                f"The state_dict of {type(added).__name__} would break pfp's promise that a checkpoint loads without "
                "running code. It may hold numbers, text, tensors and NumPy arrays, in lists, sets and dicts."
            ) from error


class _EarlyStopperState:
    """Composer's EarlyStopper stores nothing, so a resumed run would begin its patience anew."""

    best: Any
    best_occurred: Any

    def state_dict(self) -> dict[str, Any]:
        if self.best is None:
            return {}
        return {"best": self.best, "epoch": int(self.best_occurred.epoch), "batch": int(self.best_occurred.batch)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self.best = state["best"]
            self.best_occurred = Timestamp(epoch=state["epoch"], batch=state["batch"])


@contextmanager
def stored_apart(objects: Mapping[str, Any]) -> Iterator[None]:
    """File each object's state in a checkpoint under its key, for the length of the block.

    Composer files state under the name of an object's class. Two objects of one class would both get the later one's
    state back. So each gets a subclass whose name holds its key.
    """
    classes = {key: type(added) for key, added in objects.items()}
    try:
        for key, added in objects.items():
            added.__class__ = _subclass(classes[key], f"{classes[key].__name__} ({key})")
        yield
    finally:
        for key, added in objects.items():
            added.__class__ = classes[key]


def _subclass(original: Any, stored_name: str) -> type:
    members = {"__qualname__": stored_name, "__module__": original.__module__}
    if issubclass(original, EarlyStopper) and original.state_dict is Callback.state_dict:
        members.update({name: vars(_EarlyStopperState)[name] for name in ("state_dict", "load_state_dict")})
    return type(original)(original.__name__, (original,), members)
