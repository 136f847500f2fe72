"""Recording the kernels of a training step once, as CUDA graphs, and then launching each graph as a whole.

Python takes longer to launch a small kernel than a GPU takes to run it. A graph runs no Python, so what it records must
read the same tensors at every step, and must never wait for the GPU.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any, TypeVar

import torch
from torch.optim import Optimizer

_Result = TypeVar("_Result")

# The first makes what is made once, such as the optimizer's state. The second shows whether a step waits for the GPU.
WARM_UP_STEPS = 2


class CudaGraphs:
    """The graphs of one step. Its functions run as usual until `are_on` is set, and again once that is cleared."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.are_on = False
        self._stream = torch.cuda.Stream(device)
        self._recorded: dict[Callable[[], Any], tuple[torch.cuda.CUDAGraph, Any]] = {}

    def run(self, function: Callable[[], _Result]) -> _Result:
        """Call `function`, or replay it. A replay overwrites the tensors that the last one returned."""
        if not self.are_on:
            return function()
        if function not in self._recorded:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._recorded[function] = graph, function()
        graph, result = self._recorded[function]
        graph.replay()
        return result

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Run a block on the stream that will be recorded, so that libraries set up their workspaces for that."""
        usual_stream = torch.cuda.current_stream()
        self._stream.wait_stream(usual_stream)
        with torch.cuda.stream(self._stream):
            yield
        usual_stream.wait_stream(self._stream)

    def close(self) -> None:
        """Give the graphs' memory back."""
        self.are_on = False
        self._recorded.clear()


@contextmanager
def finding_waits() -> Iterator[list[str]]:
    """Yield a list that afterwards holds each `file:line` at which the block has waited for the GPU."""
    places: list[str] = []
    mode_before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield places
        finally:
            torch.cuda.set_sync_debug_mode(mode_before)
    places += [f"{each.filename}:{each.lineno}" for each in caught if "called a synchronizing" in str(each.message)]


def replay_updates(optimizer: Optimizer, graphs: CudaGraphs) -> None:
    """Make fused Adam's update a graph. Other optimizers compute with numbers on the host, and stay as they are.

    Outside the update, the optimizer keeps its rates as numbers, so its checkpoints continue on any device.
    """
    if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW):
        return
    usual_step = optimizer.step
    rates = [torch.zeros((), device=graphs.device) for _ in optimizer.param_groups]

    def update() -> None:
        stored = [{key: group[key] for key in ("lr", "capturable")} for group in optimizer.param_groups]
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group.update(lr=rate, capturable=graphs.are_on)
        try:
            usual_step()
        finally:
            for group, settings in zip(optimizer.param_groups, stored, strict=True):
                group.update(settings)

    def step(self: Optimizer, closure: Callable[[], float] | None = None) -> float | None:
        if closure is None or not all(group["fused"] for group in self.param_groups):
            return usual_step(closure)
        for group, rate in zip(self.param_groups, rates, strict=True):
            rate.fill_(group["lr"])
        loss = closure()
        graphs.run(update)
        return loss

    optimizer.step = MethodType(step, optimizer)  # type: ignore[method-assign]
