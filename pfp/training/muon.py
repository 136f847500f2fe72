"""Muon (Jordan et al., 2024) for a network's matrices, and AdamW for its other parameters."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pfp.tensors.precision import has_bf16

_QUINTIC = (3.4445, -4.7750, 2.0315)  # The Newton-Schulz iteration's coefficients.
_LEAST_SIDE = 16  # A thinner matrix has few directions to balance.
_ADAMW_RMS = 0.2  # Of an AdamW update. At that size, one rate serves both (Liu et al., 2025).


class Muon(torch.optim.AdamW):
    """Steps each matrix along its momentum, with all singular values near 1, so rare features are learnt as fast.

    torch's Muon takes no other parameters and no convolutions, and computes in bf16 also where that is emulated.

    Args:
        momentum: Of the matrices' gradients, with Nesterov's correction.
        ns_steps: Of the iteration that evens out the singular values.
        betas, eps: For the parameters that AdamW steps.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        momentum: float = 0.95,
        ns_steps: int = 3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        if not (0 <= momentum < 1 and isinstance(ns_steps, int) and 1 <= ns_steps < 100):
            raise ValueError("momentum must be from 0 to below 1, and ns_steps from 1 to 99.")
        super().__init__(params, lr, betas, eps, weight_decay, fused=True)
        self._momentum = momentum
        self._ns_steps = ns_steps
        self._step_supports_amp_scaling = False  # Or fp16's scaler would leave the unscaling to the fused kernel.

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        loss = closure() if closure else None
        gradients = {}
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in filter(_is_matrix, group["params"]):
                by_shape[weight.shape].append(weight)
                gradients[weight] = weight.grad
            for weights in by_shape.values():
                self._step_matrices(weights, group["lr"], group["weight_decay"])

        for weight in gradients:  # AdamW passes over a parameter without a gradient.
            weight.grad = None
        super().step()
        for weight, gradient in gradients.items():
            weight.grad = gradient
        return loss

    @torch.no_grad()
    def _step_matrices(self, weights: list[Any], lr: float, weight_decay: float) -> None:
        """Step weights of one shape together."""
        for weight in weights:
            if not self.state[weight]:  # AdamW expects a step in every state that it loads.
                self.state[weight].update(step=torch.zeros(()), momentum_buffer=torch.zeros_like(weight))
        gradients = [weight.grad for weight in weights]
        momenta = [self.state[weight]["momentum_buffer"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - self._momentum)
        directions = torch.stack(torch._foreach_lerp(gradients, momenta, self._momentum))

        matrices = orthogonalize(directions.flatten(2), self._ns_steps)
        updates = matrices.to(directions.dtype).reshape(directions.shape).unbind()
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        torch._foreach_add_(weights, updates, alpha=-lr * _ADAMW_RMS * max(matrices.shape[1:]) ** 0.5)


def _is_matrix(weight: Tensor) -> bool:
    """A convolution counts as a matrix with a row for each output channel."""
    return weight.grad is not None and weight.ndim > 1 and min(len(weight), weight[0].numel()) >= _LEAST_SIDE


def orthogonalize(matrices: Tensor, steps: int) -> Tensor:
    """Move the singular values of (n, rows, columns) matrices towards 1, and keep their singular vectors."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, steps).mT
    linear, cubic, quintic = _QUINTIC
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    if has_bf16(matrices.device):
        matrices = matrices.bfloat16()
    for _ in range(steps):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
