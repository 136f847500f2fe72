"""Importing and seeding robosuite, which keeps both its renderer and its randomness in globals."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pfp.sim.opengl import using_opengl


def import_robosuite() -> Any:
    logging.getLogger("robosuite_logs").addFilter(_is_error)  # It warns of extras that these tasks do not use.
    with using_opengl("disable"):
        import mujoco  # noqa: F401  # First, since robosuite overwrites the variable.
        import robosuite
    return robosuite


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


@contextmanager
def global_numpy_seed(seed: int) -> Iterator[None]:
    """robosuite draws its scenes from NumPy's global generator."""
    before = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(before)
