"""The small graphs that an export holds beside the policy's: a Controller's steps in torch, traced for onnxruntime."""

import base64
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pfp.control.bounds import is_circular
from pfp.control.joining import averaged, blended
from pfp.core.errors import PfpError
from pfp.data.sampling.windows import OBS_PREFIX
from pfp.deploy.example_inputs import example_inputs
from pfp.deploy.exported_file import Graph
from pfp.deploy.operators import trace
from pfp.models.policy import Policy, Tensors
from pfp.models.realtime import ActionPrefix
from pfp.processing.action_limits import ActionLimits

_TRACED_BATCH_SIZE = 2
_CHECKED_BATCH_SIZE = 3
_TOLERANCE = 1e-3  # Absolute and relative. It is to catch a traced constant, and not rounding.


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.forward = function


def side_graphs(policy: Policy, limits: ActionLimits) -> dict[str, str]:
    """Return them by name, in base64, each checked against PyTorch."""

    def blend(chunks: Tensor, committed: Tensor, delay: Tensor, overlap: Tensor) -> Tensor:
        return limits(blended(policy, chunks, ActionPrefix(committed, delay, overlap)))

    def average(actions: Tensor, weights: Tensor) -> Tensor:
        return limits(averaged(policy, actions, weights))

    as_rotations = policy.preprocessor.action_form.encode
    graphs = {
        "blend": _checked_graph(blend, partial(_blend_inputs, policy), as_rotations),
        "average": _checked_graph(average, partial(_average_inputs, policy), as_rotations),
    }
    state_form = policy.preprocessor.state_form
    if state_form and any(map(is_circular, state_form.layout)):
        graphs["encode_state"] = _checked_graph(state_form.encode, partial(_state_inputs, policy), torch.clone)
    return graphs


def _checked_graph(
    function: Callable[..., Tensor], inputs_for: Callable[[int], Tensors], comparable: Callable[[Tensor], Tensor]
) -> str:
    """`inputs_for` takes a batch size. `comparable` writes an output in a form that has no jumps."""
    graph = trace(_Function(function), inputs_for(_TRACED_BATCH_SIZE), "output").SerializeToString()
    inputs = inputs_for(_CHECKED_BATCH_SIZE)
    exported = torch.from_numpy(Graph(graph)(**{name: values.numpy() for name, values in inputs.items()}))
    if not np.allclose(comparable(exported), comparable(function(*inputs.values())), _TOLERANCE, _TOLERANCE):
        raise PfpError(f"onnxruntime's `{function.__name__}` differs from PyTorch's, so nothing was written.")
    return base64.b64encode(graph).decode()


def _actions(policy: Policy, *shape: int) -> Tensor:
    """Draw valid raw (*shape, A) actions from the recorded range."""
    recorded = policy.preprocessor.action_range
    form = policy.preprocessor.action_form
    places = torch.rand(*shape, policy.spec.action_size, generator=torch.Generator().manual_seed(sum(shape)))
    return form.decode(form.encode(torch.lerp(recorded.low, recorded.high, places)), recorded)


def _blend_inputs(policy: Policy, batch_size: int) -> Tensors:
    horizon = len(policy.spec.action_offsets)
    chunks, committed = _actions(policy, 2, batch_size, horizon)
    overlap = (horizon - torch.arange(batch_size)).clamp(min=0)
    return {"chunks": chunks, "committed": committed, "delay": overlap // batch_size, "overlap": overlap}


def _average_inputs(policy: Policy, count: int) -> Tensors:
    return {"actions": _actions(policy, count), "weights": torch.arange(1.0, count + 1)}


def _state_inputs(policy: Policy, batch_size: int) -> Tensors:
    return {"state": example_inputs(policy, batch_size)[f"{OBS_PREFIX}{policy.spec.state_key}"][:, 0]}
