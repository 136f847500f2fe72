"""Recording a computation's kernels once, as a CUDA graph, and then launching them as a whole.

Python takes longer to launch a small kernel than a GPU takes to run it. A graph runs no Python, so what it records must
read the same tensors at every call, and must never wait for the GPU.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from pfp.tensors.stand_ins import standing_in

_Result = TypeVar("_Result")

# The first makes what is made once, such as the optimizer's state. The second shows whether a step waits for the GPU.
WARM_UP_STEPS = 2


class CudaGraphs:
    """Graphs that run one after another, and so share their memory. Functions run as usual unless `are_on` is set."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.are_on = False
        self._stream = torch.cuda.Stream(device)
        self._memory = torch.cuda.graph_pool_handle()
        self._recorded: dict[Callable[[], Any], tuple[torch.cuda.CUDAGraph, Any]] = {}

    def run(self, function: Callable[[], _Result]) -> _Result:
        """Call `function`, or replay it. What it returns is overwritten when it, or an earlier graph, runs again."""
        if not self.are_on:
            return function()
        if function not in self._recorded:
            graph = torch.cuda.CUDAGraph()
            recording = torch.cuda.graph(graph, self._memory, self._stream, capture_error_mode="thread_local")
            with torch.cuda.device(self.device), recording:
                self._recorded[function] = graph, function()
        graph, result = self._recorded[function]
        graph.replay()
        return result

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Run a block on the stream that will be recorded, so that libraries set up their workspaces for that."""
        usual_stream = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(usual_stream)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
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


@contextmanager
def replaying(network: nn.Module) -> Iterator[None]:
    """In this block, a network on CUDA that is called without gradients is recorded once for each size of its inputs.

    It must take and return tensors. Its weights may change in place, but must not move.
    """
    graphs = CudaGraphs(next(network.parameters()).device)
    graphs.are_on = True
    usual_forward = network.forward
    calls: dict[tuple, partial[Tensor]] = {}

    def forward(*inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return usual_forward(*inputs)
        sizes = tuple((tensor.shape, tensor.dtype) for tensor in inputs)
        if sizes not in calls:
            calls[sizes] = partial(usual_forward, *(tensor.clone() for tensor in inputs))
            with graphs.warming_up():
                return calls[sizes]()
        for recorded, tensor in zip(calls[sizes].args, inputs, strict=True):
            recorded.copy_(tensor)
        return graphs.run(calls[sizes]).clone()

    with closing(graphs), standing_in(network, forward=forward):
        yield
