"""Small Composer callbacks around the training step."""

import math
from typing import Any

import torch
from composer.core import Callback, State
from composer.loggers import Logger
from composer.utils import dist
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from pfp.core.randomness import rng_keys_at
from pfp.nets.backbones.frozen import FrozenEncoder
from pfp.training.callbacks.checkpoints import diverged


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


class Compile(Callback):
    """Compiles each trained network in place, so that no tensor's name changes. Only training steps use the result:
    validation and rollouts come in other sizes, each of which would be compiled again."""

    def __init__(self, model: torch.nn.Module) -> None:
        for part in model.children():
            is_trained = any(parameter.requires_grad for parameter in part.parameters())
            if is_trained and not isinstance(part, FrozenEncoder):
                part.compile()

    def init(self, state: State, logger: Logger) -> None:
        torch.compiler.set_stance("force_eager")

    def batch_start(self, state: State, logger: Logger) -> None:
        torch.compiler.set_stance("default")

    def batch_end(self, state: State, logger: Logger) -> None:
        torch.compiler.set_stance("force_eager")

    def close(self, state: State, logger: Logger) -> None:
        torch.compiler.set_stance("default")


class FiniteLoss(Callback):
    """Stops the run before a diverged step can be saved. Composer would train on."""

    def batch_end(self, state: State, logger: Logger) -> None:
        if not math.isfinite(state.total_loss_dict["loss/train/total"]):
            raise diverged("the loss", int(state.timestamp.batch))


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
