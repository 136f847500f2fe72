"""A policy as one ONNX graph, from raw frames and noise to raw actions."""

import io
import json
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from pfp.control.bounds import Bounds
from pfp.core.errors import PfpError
from pfp.core.spec import Observation
from pfp.data.sampling.windows import GOAL_PREFIX, OBS_PREFIX, frames_of
from pfp.deploy.operators import OPSET, Rewriting, exportable
from pfp.deploy.stops import add_stops, stops_as_json
from pfp.models.policy import Policy, Tensors
from pfp.processing.action_limits import ActionLimits, margin_of
from pfp.processing.ranges import Range
from pfp.runs.bundle import model_hash

FORMAT_VERSION = 1
_TRACED_BATCH, _CHECKED_BATCHES = 2, (1, 5)
_ROUNDINGS = 8
_MOST_BYTES = 2**31 - 2**20  # Of one protobuf message.


class _Whole(nn.Module):
    def __init__(self, policy: Policy, names: list[str], clamp: bool | None) -> None:
        super().__init__()
        self.policy, self._names = policy, names
        is_whole = policy.description["recorded"]["whole_actions"]
        self.limits = ActionLimits(
            policy.spec.action_parts, policy.preprocessor.action_range, margin_of(clamp), is_whole
        )

    def forward(self, *inputs: Tensor) -> Tensor:
        batch = dict(zip(self._names, inputs, strict=True))
        with Rewriting() if torch.jit.is_tracing() else nullcontext():
            features, goal = self.policy.encode_batch(batch)
            return self.limits(self.policy.predict(features, batch["noise"], goal))


def example_inputs(policy: Policy, size: int) -> Tensors:
    """Random frames inside the training data's ranges, and noise."""
    generator, spec = torch.Generator().manual_seed(size), policy.spec

    def draw(item: Observation, frames: int) -> Tensor:
        if item.kind == "image":
            return torch.randint(256, (size, frames, *item.shape), generator=generator, dtype=torch.uint8)
        known = policy.preprocessor.range_of[item.key]
        shares = torch.rand(size, 1, *item.shape[: item.kind == "cloud"], len(known.low), generator=generator)
        # A robot moves little from frame to frame.
        shares = shares + 0.01 * torch.rand(size, frames, *shares.shape[2:], generator=generator)
        values = torch.lerp(known.low, known.high, shares.clamp(max=1))
        if item.key == spec.state_key and (form := policy.preprocessor.state_form):
            anywhere = Range(form.layout.size)
            anywhere.widen(torch.zeros(form.layout.size))
            values = form.decode(values, anywhere)
        return values.reshape(size, frames, *item.shape)

    inputs = {OBS_PREFIX + item.key: draw(item, len(spec.obs_offsets)) for item in spec.observations}
    if goal := spec.goal:
        inputs |= {
            GOAL_PREFIX + item.key: draw(item, goal.frames) for item in spec.observations if item.key in goal.keys
        }
    return {**inputs, "noise": torch.randn(size, *policy.noise_shape, generator=generator)}


@torch.no_grad()
def export(policy: Any, path: Path, tolerance: float, clamp: bool | None = None, guard: bool = True) -> str:
    """Write `path`, and raise unless onnxruntime's actions are within `tolerance` of PyTorch's. Returns a report."""
    if not isinstance(policy, Policy) or not policy.spec.has_actions:
        raise PfpError("Only a policy that was trained on actions can be exported. A world model can be served.")
    if (size := sum(tensor.nbytes for tensor in policy.state_dict().values())) > _MOST_BYTES:
        raise PfpError(f"This policy has {size / 1e9:.1f} GB of weights, and an ONNX file holds 2 GB.")
    example = example_inputs(policy, _TRACED_BATCH)
    whole, buffer = _Whole(policy.requires_grad_(False), list(example), clamp).eval(), io.BytesIO()
    with exportable(), warnings.catch_warnings(action="ignore"):  # Of sizes that become constants. The check tells.
        try:
            torch.onnx.export(
                whole,
                tuple(example.values()),
                buffer,  # type: ignore[arg-type]
                input_names=list(example),
                output_names=["actions"],
                dynamic_axes={name: {0: "batch"} for name in [*example, "actions"]},
                opset_version=OPSET,
                dynamo=False,  # The tracing exporter, for which operators.py is written.
            )
        except torch.onnx.errors.OnnxExporterError as error:
            raise PfpError(f"This policy cannot be written as ONNX: {str(error).splitlines()[0]}") from error
    graph = onnx.load_from_string(buffer.getvalue())
    bounds = Bounds(policy)
    if guard:
        add_stops(graph, bounds)
    described = {
        "spec": policy.spec.to_json(),
        "n_action_steps": policy.n_action_steps,
        "bundle_hash": model_hash(policy),
        "ensemble": policy.description["ensemble"],
        "guard": stops_as_json(bounds) if guard else None,
    }
    onnx.helper.set_model_props(graph, {"pfp": json.dumps({"format_version": FORMAT_VERSION, **described})})
    path.write_bytes(graph.SerializeToString())

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    worst = torch.stack([_difference(whole, session, example_inputs(policy, size)) for size in _CHECKED_BATCHES]).max()
    if not worst <= tolerance:
        raise PfpError(
            f"onnxruntime's actions differ from PyTorch's by {worst:.2g} in normalised units, which is more than "
            f"tolerance={tolerance}, so nothing was written."
        )
    lines = [f"  {own.name}: {own.type} {own.shape}" for own in (*session.get_inputs(), *session.get_outputs())]
    return "\n".join(
        [
            *lines,
            f"At batch sizes {_CHECKED_BATCHES}, it is within {worst:.1e} normalised units of PyTorch.",
        ]
    )


def _difference(whole: _Whole, session: Any, inputs: Tensors) -> Tensor:
    try:
        (exported,) = session.run(None, {own.name: inputs[own.name].numpy() for own in session.get_inputs()})
    except Exception as error:  # onnxruntime's errors share no base class.
        raise PfpError(f"The export does not run at batch size {len(inputs['noise'])}: {error!s:.300}") from error
    scaler = whole.policy.preprocessor
    anchor, expected = scaler.anchor(frames_of(inputs)), whole(*inputs.values())
    if exported.shape != expected.shape:
        raise PfpError(f"The export gives actions of shape {exported.shape}, and PyTorch of {tuple(expected.shape)}.")
    first, second = (scaler.normalize_actions(own, anchor) for own in (torch.from_numpy(exported), expected))
    # A joint that rests has so small a spread that float32's own rounding of its value is large beside it.
    magnitudes = scaler.action_form.encode(expected).abs()
    for part in scaler.action_form.inner.rotations:
        magnitudes[..., part.span] = 1.0
    rounding = _ROUNDINGS * torch.finfo(torch.float32).eps * magnitudes / scaler.actions.scale
    return ((first - second).abs() - rounding).clamp(min=0).max()
