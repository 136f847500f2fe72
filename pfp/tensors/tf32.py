"""Torch's switches for TF32, the 10-bit mantissa in which NVIDIA's cards may multiply float32 tensors."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch


@dataclass(frozen=True)
class _Setting:
    """One way to read and write a switch, with its `values` for off and for on."""

    get: Callable[[], Any]
    set: Callable[[Any], None]
    values: tuple[Any, Any]


def _attribute(owner: Any, name: str, values: tuple[Any, Any]) -> _Setting:
    return _Setting(partial(getattr, owner, name), partial(setattr, owner, name), values)


class Tf32Switch:
    """One of the switches, which belong to the whole process. Blocks in several threads may hold it at once.

    It is on while all of them want it on. When the last one ends, it is as the program had set it.

    Args:
        older: How torch has always set it.
        operation: Returns what has the newer `fp32_precision`, from torch 2.9 on.
    """

    def __init__(self, older: _Setting, operation: Callable[[], Any]) -> None:
        self._older = older
        self._operation = operation
        self._lock = threading.Lock()
        self._wishes: list[bool] = []

    @contextmanager
    def held(self, allowed: bool) -> Iterator[None]:
        with self._lock:
            if not self._wishes:
                self._setting = self._setting_in_use()
                self._before = self._setting.get()
            self._wishes.append(allowed)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._wishes.remove(allowed)
                self._apply()

    def _setting_in_use(self) -> _Setting:
        """Torch refuses a mix of the older and the newer way, so this takes the program's."""
        try:
            self._older.get()
            uses_newer = getattr(torch.backends.cudnn, "fp32_precision", "none") != "none"
        except RuntimeError:
            uses_newer = True
        return _attribute(self._operation(), "fp32_precision", ("ieee", "tf32")) if uses_newer else self._older

    def _apply(self) -> None:
        value = self._setting.values[all(self._wishes)] if self._wishes else self._before
        if self._setting.get() != value:
            self._setting.set(value)


IN_CONVOLUTIONS = Tf32Switch(
    _attribute(torch.backends.cudnn, "allow_tf32", (False, True)),
    lambda: torch.backends.cudnn.conv,  # type: ignore[attr-defined]
)
IN_MATMULS = Tf32Switch(
    _Setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, ("highest", "high")),
    lambda: torch.backends.cuda.matmul,
)
