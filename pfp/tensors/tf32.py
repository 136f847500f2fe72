"""Torch's switches for TF32, the 10-bit mantissa in which NVIDIA's cards may multiply float32 tensors."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


class Tf32Switch:
    """One of the switches, which belong to the whole process. Blocks in several threads may hold it at once.

    It is on while all of them want it on. When the last one ends, it is as the program had set it.

    Args:
        backend: What has the older `allow_tf32`.
        operation: Returns what has the newer `fp32_precision`, from torch 2.9 on.
    """

    def __init__(self, backend: Any, operation: Callable[[], Any]) -> None:
        self._backend = backend
        self._operation = operation
        self._lock = threading.Lock()
        self._wishes: list[bool] = []

    @contextmanager
    def held(self, allowed: bool) -> Iterator[None]:
        with self._lock:
            if not self._wishes:
                self._owner, self._name, self._values = self._switch_in_use()
                self._before = getattr(self._owner, self._name)
            self._wishes.append(allowed)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._wishes.remove(allowed)
                self._apply()

    def _switch_in_use(self) -> tuple[Any, str, tuple[Any, Any]]:
        """Return its owner, its name, and its values for off and on. Torch refuses a mix of the older and the newer."""
        try:
            _ = self._backend.allow_tf32
            uses_newer = getattr(torch.backends.cudnn, "fp32_precision", "none") != "none"
        except RuntimeError:
            uses_newer = True
        if uses_newer:
            return self._operation(), "fp32_precision", ("ieee", "tf32")
        return self._backend, "allow_tf32", (False, True)

    def _apply(self) -> None:
        value = self._values[all(self._wishes)] if self._wishes else self._before
        if getattr(self._owner, self._name) != value:
            setattr(self._owner, self._name, value)


IN_CONVOLUTIONS = Tf32Switch(torch.backends.cudnn, lambda: torch.backends.cudnn.conv)  # type: ignore[attr-defined]
IN_MATMULS = Tf32Switch(torch.backends.cuda.matmul, lambda: torch.backends.cuda.matmul)
