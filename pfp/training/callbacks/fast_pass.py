"""Running the model's forward and backward pass compiled, as a CUDA graph, or both."""

import logging
from contextlib import ExitStack
from typing import Any

import torch
from composer.core import Callback, State
from composer.loggers import Logger
from torch import Tensor
from torch.utils._pytree import tree_map_only

from pfp.core import randomness
from pfp.core.errors import PfpError
from pfp.models.model import Model, Tensors
from pfp.tensors.cuda_graphs import WARM_UP_STEPS, CudaGraphs, finding_waits
from pfp.tensors.precision import without_autocast
from pfp.tensors.stand_ins import standing_in
from pfp.training.engine.gpu_memory import bytes_beside_validation

log = logging.getLogger(__name__)


class FastPass(Callback):
    """Stands in for the model's `forward` and `loss` during each training step.

    Validation and rollouts use the model's own. They come in other sizes, each of which would be prepared again.

    Args:
        compiles: Whether `torch.compile` fuses the kernels, from the raw batch to the loss and back.
        graphs: Those of the step, if it is to be recorded. This callback switches them on.
        insists: Whether a step that cannot be recorded is an error.
    """

    def __init__(self, model: Model, compiles: bool, graphs: CudaGraphs | None, insists: bool) -> None:
        self._model = model
        self._compiles = compiles
        self._graphs = graphs
        self._insists = insists
        self._trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._steps_taken = 0
        self._batch: Tensors = {}
        self._losses: Tensors = {}
        self._standing_in = ExitStack()

    def fit_start(self, state: State, logger: Logger) -> None:
        self._forward: Any = self._model.forward
        self._loss: Any = self._model.loss
        if self._compiles:
            log.info("Compiling the training step, which may take a few minutes.")
            torch.compiler.assume_constant_result(randomness.purpose_bits)
            self._forward = torch.compile(self._forward, dynamic=False)
            self._loss = torch.compile(self._loss, dynamic=False)

    def before_forward(self, state: State, logger: Logger) -> None:
        if self._compiles and self._steps_taken == 0:
            self._fill_caches(state.batch)
        stand_ins = {"forward": self._forward, "loss": self._loss}
        if self._graphs:
            stand_ins = {"forward": self._forward_and_backward, "loss": self._finished_loss}
        self._standing_in.enter_context(standing_in(self._model, **stand_ins))

    def after_loss(self, state: State, logger: Logger) -> None:
        self._standing_in.close()
        self._steps_taken += 1

    def fit_end(self, state: State, logger: Logger) -> None:
        self.close(state, logger)

    def close(self, state: State, logger: Logger) -> None:
        self._standing_in.close()
        if self._graphs:
            self._model.zero_grad()
            self._graphs.close()

    @torch.no_grad()
    @without_autocast()  # It would keep the weights' casts, which have no gradients here.
    def _fill_caches(self, batch: Tensors) -> None:
        """What a model loads or moves on its first call would otherwise have it compiled twice."""
        self._model.eval()
        self._model.loss(self._model(batch), batch)
        self._model.train()

    def _forward_and_backward(self, batch: Tensors) -> Any:
        """Leave the batch's gradients in the parameters already, since one graph computes both passes."""
        assert self._graphs is not None
        if not self._batch:
            self._batch = {name: torch.empty_like(values) for name, values in batch.items()}
        for name, values in batch.items():
            self._batch[name].copy_(values)

        if self._steps_taken < WARM_UP_STEPS:
            outputs, self._losses, gradients = self._warm_up(self._graphs)
        else:
            self._graphs.are_on = True
            outputs, self._losses, gradients = self._graphs.run(self._both_passes)
        for parameter, gradient in zip(self._trained, gradients, strict=True):
            parameter.grad = gradient
        return outputs

    def _both_passes(self) -> tuple[Any, Tensors, list[Tensor | None]]:
        outputs = self._forward(self._batch)
        losses = self._loss(outputs, self._batch)
        with without_autocast():
            losses["total"].backward()
        # Autograd's nodes must not outlive the step, since each remembers the stream on which it was made.
        outputs, losses = tree_map_only(Tensor, Tensor.detach, (outputs, losses))
        return outputs, losses, [parameter.grad for parameter in self._trained]

    def _finished_loss(self, outputs: Any, batch: Tensors) -> Tensors:
        """Give Composer a total that it can scale and call `backward` on, which then has nothing left to do."""
        return {**self._losses, "total": self._losses["total"].detach().requires_grad_().clone()}

    def _warm_up(self, graphs: CudaGraphs) -> tuple[Any, Tensors, list[Tensor | None]]:
        if self._steps_taken < WARM_UP_STEPS - 1:
            with graphs.warming_up():
                return self._both_passes()
        torch.cuda.empty_cache()  # What is cached afterwards is what the step needs.
        with graphs.warming_up(), finding_waits() as waits:
            results = self._both_passes()
        self._give_up_if(_why_not_recordable(waits))
        return results

    def _give_up_if(self, reason: str | None) -> None:
        if reason is None:
            return
        if self._insists:
            raise PfpError(f"cuda_graphs=true cannot be met: {reason}. Leave it out.")
        log.info("The step runs without CUDA graphs: %s.", reason)
        self._graphs = None


def _why_not_recordable(waits: list[str]) -> str | None:
    if waits:
        return f"it waits for the GPU at {waits[0]}"
    # A graph keeps its activations' memory to itself, so validation and rollouts could not use that in between.
    if bytes_beside_validation() < 0:
        return "they would keep the GPU's spare memory from validation"
    return None
