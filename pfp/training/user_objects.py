"""Making a user's callbacks, algorithms and loggers safe to checkpoint and to resume."""

import io
import pickle
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from composer.algorithms import EMA
from composer.callbacks import EarlyStopper
from composer.core import Algorithm, Callback, Timestamp
from composer.loggers import LoggerDestination, WandBLogger
from composer.profiler import Profiler

from pfp.core.errors import PfpError
from pfp.runs.checkpoint import load_plain_data
from pfp.training.extras import Extras


def checked(extras: Extras) -> Extras:
    """Refuse what would break a promise of pfp's. Return `extras` with a profiler among the Trainer's arguments."""
    for section, kind in {"callbacks": Callback, "algorithms": Algorithm, "loggers": LoggerDestination}.items():
        for added in getattr(extras, section):
            if not isinstance(added, kind):
                raise PfpError(f"Each of the {section} must be a composer {kind.__name__}, but one is {added!r:.200}.")
    for added in extras.objects:
        _require_allowed(added)
    require_plain_state(extras.objects)

    profilers = [callback for callback in extras.callbacks if isinstance(callback, Profiler)]
    if len(profilers) + ("profiler" in extras.trainer_objects) > 1:
        raise PfpError("A run can have only one profiler.")
    if not profilers:
        return extras
    others = [callback for callback in extras.callbacks if callback is not profilers[0]]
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
    if isinstance(added, Algorithm) and added.required_on_load():
        raise changes_the_model(name)


def changes_the_model(culprit: str) -> PfpError:
    return PfpError(
        f"{culprit} changes the model's layers, which would break pfp's promise that a bundle loads by itself. Make "
        "that change in a backbone or a model of your own: see docs/extending.md."
    )


def require_plain_state(objects: Sequence[Any]) -> None:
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
def stored_apart(objects: Sequence[Any], taken_names: Collection[str]) -> Iterator[None]:
    """Give each object its own place in a checkpoint, for the length of the block.

    Composer files state under the name of an object's class. Two objects of one name would both get the later one's
    state back. So an object whose name is taken gets a subclass with a numbered name.
    """
    classes = [type(added) for added in objects]
    uses = Counter(set(taken_names))
    try:
        for added, original in zip(objects, classes, strict=True):
            name = original.__qualname__
            uses[name] += 1
            lacks_state = isinstance(added, EarlyStopper) and original.state_dict is Callback.state_dict
            if uses[name] > 1 or lacks_state:
                stored_name = f"{name}_{uses[name]}" if uses[name] > 1 else name
                added.__class__ = _subclass(original, stored_name, with_stopper_state=lacks_state)
        yield
    finally:
        for added, original in zip(objects, classes, strict=True):
            added.__class__ = original


def _subclass(original: type, stored_name: str, with_stopper_state: bool) -> type:
    members = {"__qualname__": stored_name, "__module__": original.__module__}
    if with_stopper_state:
        members.update({name: vars(_EarlyStopperState)[name] for name in ("state_dict", "load_state_dict")})
    return type(original)(original.__name__, (original,), members)
