"""Tiny training runs in this process, since importing Composer anew takes seconds."""

import pfp.models.composer_import  # noqa: F401  # isort: skip  # It must come before Composer.

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch

from pfp.cli.config.compose import Composed, compose
from pfp.cli.config.typed import literal_config, plain_config, typed_settings
from pfp.models.model import Tensors
from pfp.runs import metrics_file
from pfp.runs.checkpoint import load_plain_data
from pfp.training import run
from pfp.training.callbacks.step import FiniteLoss
from pfp.training.config.settings import TrainSettings
from pfp.training.dataloading.batches import StepBatches
from pfp.training.initialization.inherited_settings import with_model_presets
from pfp.training.initialization.model import build_model
from pfp.training.job import load_job

TINY = [
    "dataloader.batch_size=8",
    "dataset.n_points=16",
    "lr_scheduler.num_warmup_steps=2",
    "validation.interval=10ba",
    "save_each_n_epochs=10",
]


@cache
def _composed(*overrides: str) -> Composed:
    """It is shared between callers, who must not change it."""
    return compose("train", overrides)


def settings(*overrides: str) -> TrainSettings:
    composed = _composed(*TINY, "device=cpu", *overrides)
    config = with_model_presets(plain_config(composed.config), composed.choices)
    return typed_settings(literal_config(config), TrainSettings)


def prepared(overrides: list[str], batch_size: int = 4) -> tuple[Any, Tensors]:
    """Return an untrained model, and the first training batch."""
    job = load_job(settings(*overrides))
    model = build_model(job)
    model.prepare(job.data.train)
    return model, StepBatches(job.data.train, batch_size, seed=0, rank=0, world_size=1)[0]


def train(folder: Path, *overrides: str) -> Path:
    return run.train(replace(settings(*overrides), ckpt_dir=str(folder.parent), run_name=folder.name)).path


class Killed(BaseException):
    """Stands in for SIGKILL: no handler of pfp's catches it."""


def at_step(step: int, action: Callable[[Any], object]) -> AbstractContextManager:
    """Return a context in which `action(state)` runs right after that training step."""
    original = FiniteLoss.batch_end

    def batch_end(self: FiniteLoss, state: Any, logger: Any) -> None:
        if state.timestamp.batch == step:
            action(state)
        original(self, state, logger)

    return mock.patch.object(FiniteLoss, "batch_end", batch_end)


def train_until_killed(folder: Path, step: int, *overrides: str) -> None:
    with at_step(step, mock.Mock(side_effect=Killed)), pytest.raises(Killed):
        train(folder, *overrides)


def metrics(folder: Path) -> list[dict[str, Any]]:
    """Return the rows of metrics.jsonl, without their timings."""
    rows = metrics_file.read_rows(folder / metrics_file.FILE)
    return [{key: value for key, value in row.items() if not key.startswith("time/")} for row in rows]


def last_state(folder: Path) -> dict[str, Any]:
    return load_plain_data(folder / "latest-rank0.pt")["state"]


def assert_same_run(folder: Path, reference: Path) -> None:
    """Compare raw weights, averages, optimizer moments and the metrics, learning rates among them, bit for bit."""

    def tensors(state: dict[str, Any]) -> tuple:
        moments = next(iter(state["optimizers"].values()))["state"]
        return state["model"], dict(state["algorithms"])["WarmupEMA"]["parameters"], moments

    torch.testing.assert_close(tensors(last_state(folder)), tensors(last_state(reference)), rtol=0, atol=0)
    assert metrics(folder) == metrics(reference)
