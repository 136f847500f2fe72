"""Running pfp's commands from tests: in this process where possible, since importing Composer takes seconds."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import hydra
import pytest
import torch

import pfp.policies  # noqa: F401  # Imports Composer without its signal handlers, as the commands do.
from pfp.cli.config import typed_settings
from pfp.cli.main import main
from pfp.training import run
from pfp.training.callbacks import FiniteLoss
from pfp.training.settings import TrainSettings

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
TINY = ["dataloader.batch_size=8", "dataset.n_points=16", "lr_scheduler.num_warmup_steps=2", "validation.interval=10ba"]
QUICK_ROLLOUTS = ["rollout.episodes=2", "rollout.final_episodes=3", "rollout.max_steps=6", "rollout.num_envs=2"]


def settings(*overrides):
    with hydra.initialize_config_module("pfp.conf", version_base="1.3"):
        return typed_settings(hydra.compose("train", [*TINY, "device=cpu", *overrides]), TrainSettings)


def train(folder, *overrides):
    run.train(settings(f"ckpt_dir='{folder.parent}'", f"run_name='{folder.name}'", *overrides))
    return folder


class Killed(BaseException):
    """Stands in for SIGKILL: no handler of pfp's catches it."""


def at_step(step, action):
    """A context in which `action(state)` runs right after that training step."""
    original = FiniteLoss.batch_end

    def batch_end(self, state, logger):
        if state.timestamp.batch == step:
            action(state)
        original(self, state, logger)

    return mock.patch.object(FiniteLoss, "batch_end", batch_end)


def train_until_killed(folder, step, *overrides):
    with at_step(step, mock.Mock(side_effect=Killed)), pytest.raises(Killed):
        train(folder, *overrides)


def metrics(folder):
    """The rows of metrics.jsonl, without their timings."""
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return [{key: value for key, value in row.items() if not key.startswith("time/")} for row in rows]


def results(folder):
    return json.loads((folder / "results.json").read_text())


def last_state(folder):
    return torch.load(folder / "latest-rank0.pt", weights_only=False)["state"]


def assert_same_run(folder, reference):
    """Raw weights, averages, optimizer moments and the metrics, learning rates among them, bit for bit."""

    def tensors(state):
        moments = next(iter(state["optimizers"].values()))["state"]
        return state["model"], dict(state["algorithms"])["WarmupEMA"]["parameters"], moments

    torch.testing.assert_close(tensors(last_state(folder)), tensors(last_state(reference)), rtol=0, atol=0)
    assert metrics(folder) == metrics(reference)


@dataclass
class Outcome:
    code: int
    out: str
    err: str


def command(capsys, *arguments):
    """`pfp ...` in this process."""
    code = 0
    capsys.readouterr()
    with mock.patch.object(sys, "argv", ["pfp", *map(str, arguments)]):
        try:
            main()
        except SystemExit as exit:
            code = exit.code
    return Outcome(code, *capsys.readouterr())


def execute(*arguments, cwd=ROOT, env=None):
    """A program of this environment in a new process, which must succeed."""
    done = subprocess.run(
        [BIN / arguments[0], *map(str, arguments[1:])],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done
