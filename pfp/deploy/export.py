"""A policy as one ONNX graph, from raw frames and noise to raw actions."""

import json
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from pfp.control.bounds import Bounds
from pfp.control.summary import ModelSummary
from pfp.core.errors import PfpError
from pfp.core.vocabulary import Vocabulary, as_sentence
from pfp.data.sampling.windows import frames_of
from pfp.deploy.example_inputs import example_inputs
from pfp.deploy.exported_file import (
    BLANK_CHECKSUM,
    CHECKSUM_ENTRY,
    CONTROLLER_ENTRY,
    FORMAT_VERSION,
    PUBLIC_ENTRY,
    with_checksum,
)
from pfp.deploy.exported_guard import add_guard_nodes
from pfp.deploy.operators import trace
from pfp.deploy.side_graphs import side_graphs
from pfp.models.policy import Policy, Tensors
from pfp.models.realtime import ActionPrefix
from pfp.nets.frozen_weights import frozen_parts
from pfp.processing.action_limits import ActionLimits, clamp_margin
from pfp.runs.bundle import model_hash

_TRACED_BATCH_SIZE = 2
_CHECKED_BATCH_SIZES = (1, 5)  # Others than the traced one, which must not have become a constant.
_ALLOWED_ROUNDINGS = 8  # Of float32, in an action.
_MAX_BYTES = 2**31 - 2**20  # Of one protobuf message.


class _TracedPolicy(nn.Module):
    """All that the graph computes: encoding, sampling, and the Controller's clamp on the actions."""

    def __init__(self, policy: Policy, input_names: list[str], clamp: bool | None) -> None:
        super().__init__()
        self.policy = policy
        self._input_names = input_names
        whole_actions = policy.description["recorded"]["whole_actions"]
        self.limits = ActionLimits(
            policy.spec.action_parts, policy.preprocessor.action_range, clamp_margin(clamp), whole_actions
        )

    def forward(self, *inputs: Tensor) -> Tensor:
        batch = dict(zip(self._input_names, inputs, strict=True))
        features, goal = self.policy.encode_batch(batch)
        if self.policy.max_delay:
            committed = ActionPrefix(batch["committed"], batch["delay"], overlap=batch["delay"])
            return self.limits(self.policy.continue_chunk(features, batch["noise"], committed, goal))
        return self.limits(self.policy.predict(features, batch["noise"], goal))


@torch.no_grad()
def export(
    policy: Policy,
    path: Path,
    tolerance: float,
    clamp: bool | None = None,
    guard: bool = True,
    instructions: Sequence[str] = (),
) -> str:
    """Write a policy to `path` as ONNX, and check it against PyTorch.

    Args:
        tolerance: How far onnxruntime's actions may be from PyTorch's, in normalised units. Past it, this raises.
        clamp: As for a `Controller`.
        guard: Whether the graph gives NaN, or fails, on inputs far outside the training range.
        instructions: Sentences that the file is to know beside those of training.

    Returns:
        Lines that list the graph's inputs and outputs, and say how close it came.
    """
    _require_exportable(policy)
    sentences = _sentences(policy, instructions, guard)
    inputs = example_inputs(policy, _TRACED_BATCH_SIZE)
    module = _TracedPolicy(policy.requires_grad_(False), list(inputs), clamp).eval()
    graph = trace(module, inputs, "actions")

    summary = ModelSummary.of(policy)
    if guard or policy.spec.language:
        add_guard_nodes(graph, Bounds(summary) if guard else None, policy.spec.language)
    public = {
        "format_version": FORMAT_VERSION,
        "spec": policy.spec.to_json(),
        "n_action_steps": policy.n_action_steps,
        "bundle_hash": model_hash(policy),
        "max_delay": policy.max_delay,
        "ensemble": summary.ensemble,
        "instructions": sentences and sentences.to_json(),
    }
    for_a_controller = {
        "summary": summary.to_json(),
        "ensemble_weights": [_ensemble_weights(policy, count) for count in range(1, policy.n_action_steps + 1)],
        "side_graphs": side_graphs(policy, module.limits),
    }
    entries = {PUBLIC_ENTRY: json.dumps(public), CONTROLLER_ENTRY: json.dumps(for_a_controller)}
    onnx.helper.set_model_props(graph, entries)
    # Protobuf merges messages that follow each other, so this entry comes last whatever else the graph has.
    ending = onnx.ModelProto(metadata_props=[onnx.StringStringEntryProto(key=CHECKSUM_ENTRY, value=BLANK_CHECKSUM)])
    path.write_bytes(with_checksum(graph.SerializeToString() + ending.SerializeToString()))
    return _verify(module, path, tolerance)


def _require_exportable(policy: Policy) -> None:
    if policy.declaration.plans or not policy.spec.has_actions:
        raise PfpError("Only a policy that was trained on actions can be exported. A world model can be served.")
    if policy.declaration.reads_text:
        raise PfpError(
            "This policy reads each instruction as raw text, in Python, so an ONNX graph would hold one sentence for "
            "good. Run it with `pfp serve` or pfp.Controller."
        )
    weights = [policy.state_dict(), *(part.weights() for part in frozen_parts(policy).values())]
    num_bytes = sum(tensor.nbytes for tensors in weights for tensor in tensors.values())
    if num_bytes > _MAX_BYTES:
        raise PfpError(f"This policy has {num_bytes / 1e9:.1f} GB of weights, and an ONNX file holds 2 GB.")


def _sentences(policy: Policy, instructions: Sequence[str], guard: bool) -> Vocabulary | None:
    language = policy.preprocessor.language
    if language is None:
        if instructions:
            raise PfpError("instructions has no effect, because the policy was trained without language.encoder.")
        return None
    for sentence in instructions if guard else ():
        if problem := language.why_unfamiliar(sentence):
            raise PfpError(f"{problem} If it is meant, set guard=false.")
    return language.knowing(map(as_sentence, instructions))


def _ensemble_weights(policy: Policy, count: int) -> list[float]:
    weights = policy.ensemble_weights(count)
    return [1.0] * count if weights is None else weights.tolist()


def _verify(module: _TracedPolicy, path: Path, tolerance: float) -> str:
    """Run the written file, refuse it if its actions are not PyTorch's, and else describe it."""
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    errors = [_largest_error(module, session, example_inputs(module.policy, size)) for size in _CHECKED_BATCH_SIZES]
    worst = torch.stack(errors).max()
    if not worst <= tolerance:
        raise PfpError(
            f"onnxruntime's actions differ from PyTorch's by {worst:.2g} in normalised units, which is more than "
            f"tolerance={tolerance}, so nothing was written."
        )
    lines = [f"  {port.name}: {port.type} {port.shape}" for port in (*session.get_inputs(), *session.get_outputs())]
    lines.append(f"At batch sizes {_CHECKED_BATCH_SIZES}, it is within {worst:.1e} normalised units of PyTorch.")
    return "\n".join(lines)


def _largest_error(module: _TracedPolicy, session: onnxruntime.InferenceSession, inputs: Tensors) -> Tensor:
    """Return the largest difference between the two runtimes' normalised actions, beyond float32's rounding."""
    try:
        (exported,) = session.run(None, {port.name: inputs[port.name].numpy() for port in session.get_inputs()})
    except Exception as error:  # onnxruntime's errors share no base class.
        raise PfpError(f"The export does not run at batch size {len(inputs['noise'])}: {error!s:.300}") from error
    expected = module(*inputs.values())
    if exported.shape != expected.shape:
        raise PfpError(f"The export gives actions of shape {exported.shape}, and PyTorch of {tuple(expected.shape)}.")

    preprocessor = module.policy.preprocessor
    anchor = preprocessor.anchor(frames_of(inputs))
    normalized_exported = preprocessor.normalize_actions(torch.from_numpy(exported), anchor)
    normalized_expected = preprocessor.normalize_actions(expected, anchor)
    errors = (normalized_exported - normalized_expected).abs()

    # A joint that rests has so small a spread that float32's own rounding of its value is large beside it.
    magnitudes = preprocessor.action_form.encode(expected).abs()
    for rotation in preprocessor.action_form.network_layout.rotations:
        magnitudes[..., rotation.span] = 1.0
    rounding = _ALLOWED_ROUNDINGS * torch.finfo(torch.float32).eps * magnitudes / preprocessor.actions.scale
    return (errors - rounding).clamp(min=0).max()
