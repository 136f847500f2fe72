"""Importing and seeding robosuite, which keeps both its renderer and its randomness in globals."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pfp.sim.opengl import using_opengl


def import_robosuite() -> Any:
    """Import and return robosuite, quietly and without loading OpenGL."""
    logging.getLogger("robosuite_logs").addFilter(_is_error)  # It warns of extras that these tasks do not use.
    with using_opengl("disable"):
        import mujoco  # noqa: F401  # It must come first, because importing robosuite overwrites MUJOCO_GL.
        import robosuite
    return robosuite


@contextmanager
def global_numpy_seed(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, from which robosuite draws its scenes, and restore it after the block."""
    previous_state = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(previous_state)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR
