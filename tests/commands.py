"""Running pfp's commands from tests: in this process where possible, since importing Composer takes seconds."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest

from pfp.cli.main import main
from pfp.sim.opengl import find_backend
from pfp.testing.runs import (  # noqa: F401  # The tests take all their helpers from here.
    TINY,
    Killed,
    assert_same_run,
    at_step,
    last_state,
    metrics,
    prepared,
    settings,
    train,
    train_until_killed,
)

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
# Those of TINY that take effect in any run, and so may be typed.
TYPED_TINY = [word for word in TINY if not word.startswith(("dataset.n_points", "save_each_n_epochs"))]
QUICK_ROLLOUTS = ["rollout.episodes=2", "rollout.final_episodes=3", "rollout.max_steps=6", "rollout.num_envs=2"]
needs_opengl = pytest.mark.skipif(find_backend() is None, reason="no OpenGL backend renders here")
needs_pybullet = pytest.mark.skipif(find_spec("pybullet") is None, reason="the blockpush extra is not installed")


def results(folder):
    return json.loads((folder / "results.json").read_text())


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
