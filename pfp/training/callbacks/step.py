"""Small Composer callbacks around the training step."""

import logging
import math
from contextlib import ExitStack
from typing import Any

import torch
from composer.core import Callback, Precision, State
from composer.loggers import Logger
from composer.utils import dist
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from pfp.core.randomness import rng_keys_at
from pfp.nets.cpu_layers import faster_on_cpu, layers_to_speed_up
from pfp.training.callbacks.checkpoints import diverged

log = logging.getLogger(__name__)

_MOST_SKIPPED_STEPS = 10  # In a row.


class Reseed(Callback):
    """Makes dropout, and whatever else draws from torch's global generator, follow from (seed, step, rank)."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed = seed
        self._device_type = device.type

    def batch_start(self, state: State, logger: Logger) -> None:
        seed_torch(step_seed(self._seed, state), self._device_type)


def step_seed(seed: int, state: State) -> int:
    # Negative, so as to be no sample's position.
    position = -1 - (int(state.timestamp.batch) * dist.get_world_size() + dist.get_global_rank())
    return int(rng_keys_at(seed, [position])[0]) % 2**63


def seed_torch(seed: int, device_type: str) -> None:
    torch.default_generator.manual_seed(seed)
    if device_type != "cpu":
        getattr(torch, device_type).manual_seed(seed)


class FasterLayers(Callback):
    """Computes each training step's large float32 layers in the ways that are faster on a CPU."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._layers = layers_to_speed_up(model.modules())
        self._entered = ExitStack()

    def before_forward(self, state: State, logger: Logger) -> None:
        self._entered.enter_context(faster_on_cpu(self._layers))

    def after_loss(self, state: State, logger: Logger) -> None:
        self._entered.close()

    def close(self, state: State, logger: Logger) -> None:
        self._entered.close()


class FiniteLoss(Callback):
    """Stops the run before a diverged step can be saved. Composer would train on.

    With loss scaling, a step whose forward pass overflows is skipped and harms no weight. Only a series of them counts.
    """

    def __init__(self) -> None:
        self._bad_steps = 0

    def batch_end(self, state: State, logger: Logger) -> None:
        if math.isfinite(state.total_loss_dict["loss/train/total"]):
            self._bad_steps = 0
            return
        self._bad_steps += 1
        step = int(state.timestamp.batch)
        if state.precision != Precision.AMP_FP16 or self._bad_steps > _MOST_SKIPPED_STEPS:
            raise diverged("the loss", step)
        if not all(torch.isfinite(buffer).all() for buffer in _running_statistics(state.model)):
            raise diverged("a running statistic", step)
        log.warning("The loss overflowed fp16 at step %d, which is skipped.", step)


def _running_statistics(model: torch.nn.Module) -> list[torch.Tensor]:
    """BatchNorm updates its own in the forward pass, which no scaler can undo."""
    return [buffer for name, buffer in model.named_buffers() if name.endswith(("running_mean", "running_var"))]


class KeepConfiguredRates(Callback):
    """Puts the configured learning rates back after a checkpoint is loaded, so that a branch may change them."""

    def __init__(self, optimizer: Optimizer, schedule: LambdaLR) -> None:
        self._optimizer = optimizer
        self._schedule = schedule
        self._configured: list[dict[str, Any]] = [
            {key: group[key] for key in ("initial_lr", "weight_decay") if key in group}
            for group in optimizer.param_groups
        ]

    def after_load(self, state: State, logger: Logger) -> None:
        self._schedule.base_lrs = [group["initial_lr"] for group in self._configured]
        factor = self._schedule.lr_lambdas[0](int(state.timestamp.batch))
        for group, configured in zip(self._optimizer.param_groups, self._configured, strict=True):
            group.update(configured, lr=configured["initial_lr"] * factor)
