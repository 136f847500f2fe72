"""Leaving a program that calls pfp as it was."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def callers_state() -> Iterator[None]:
    """Put back the global generators, which Composer seeds, and the hook for errors, which some loggers replace."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    torch = sys.modules.get("torch")  # A caller that has not imported it has no state in it.
    torch_state = torch.get_rng_state() if torch else None
    error_hook = sys.excepthook
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)
        sys.excepthook = error_hook
