"""A Controller's guard for an export: as nodes that fail, and as numbers for the code that runs the graph."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from pfp.control.bounds import MAX_STRAY_SHARE, SHRUNK_RATIO, Bounds, Interval, VectorBounds, is_circular, near_bounds
from pfp.core.vocabulary import INSTRUCTION

_LAST_AXIS = np.array([-1])
_UNIT_LENGTH = Interval(np.array(0.99), np.array(1.01))


class _GraphEditor:
    """Appends nodes to an ONNX graph, in which a value is known by its name."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph

    def rename(self, old_name: str, new_name: str) -> None:
        for node in self._graph.node:
            node.output[:] = [new_name if name == old_name else name for name in node.output]
            node.input[:] = [new_name if name == old_name else name for name in node.input]

    def add(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Append a node, and return its output's name. Each input is a value's name, or an array for a constant."""
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = f"stop/{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, input_names, [output], name or output, **attributes))
        return output

    def _add_constant(self, array: NDArray) -> str:
        name = f"stop/constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name


def add_guard_nodes(model: onnx.ModelProto, bounds: Bounds | None, has_instructions: bool) -> None:
    """Make the graph fail, in a node that is named after the cause, on a wrong input.

    That is a vector or cloud far outside any `bounds`, or an instruction's vector whose length is not 1.

    ONNX has no assertion. So the actions are added to a look-up in a table of one zero, at the index 0 for a sound
    input, and at the index 1, which does not exist, for a wrong one.
    """
    editor = _GraphEditor(model.graph)
    actions = "unchecked"
    editor.rename("actions", actions)
    for graph_input in model.graph.input:
        name = graph_input.name
        _, _, key = name.partition("/")
        cause = f"{name} is far outside the training range: check its unit and frame"
        if has_instructions and key == INSTRUCTION:
            flags = _flag_outside(editor, editor.add("ReduceL2", name, _LAST_AXIS), _UNIT_LENGTH)
            cause = f"{name} is not the vector of a sentence, whose length is 1"
        elif bounds and key in bounds.vectors:
            vectors = editor.add("Reshape", name, np.array([0, 0, -1]))  # To (b, t, column).
            flags = _flag_outside(editor, vectors, bounds.vectors[key].far)
        elif bounds and key in bounds.clouds:
            flags = _flag_stray_clouds(editor, name, bounds.clouds[key].far)
        else:
            continue
        any_flag = editor.add("ReduceMax", flags, keepdims=0)
        index = editor.add("Cast", any_flag, to=TensorProto.INT64)
        zero = editor.add("Gather", np.zeros(1, np.float32), index, name=cause)
        actions = editor.add("Add", actions, zero)
    model.graph.node.append(helper.make_node("Identity", [actions], ["actions"]))


def _flag_outside(editor: _GraphEditor, rows: str, allowed: Interval) -> str:
    """Add nodes that give 1 for each entry that is outside `allowed` or NaN, and 0 for the others."""
    is_above_low = editor.add("GreaterOrEqual", rows, allowed.low.astype(np.float32))
    is_below_high = editor.add("LessOrEqual", rows, allowed.high.astype(np.float32))
    is_inside = editor.add("And", is_above_low, is_below_high)
    return editor.add("Cast", editor.add("Not", is_inside), to=TensorProto.FLOAT)


def _flag_stray_clouds(editor: _GraphEditor, clouds: str, allowed: Interval) -> str:
    """Add nodes that give 1 for each cloud with too many points outside `allowed`, and 0 for the others."""
    points = editor.add("Slice", clouds, np.array([0]), np.array([3]), _LAST_AXIS)
    is_stray = editor.add("ReduceMax", _flag_outside(editor, points, allowed), _LAST_AXIS, keepdims=0)
    stray_share = editor.add("ReduceMean", is_stray, _LAST_AXIS)
    is_far = editor.add("Greater", stray_share, np.float32(MAX_STRAY_SHARE))
    return editor.add("Cast", is_far, to=TensorProto.FLOAT)


def guard_as_json(bounds: Bounds) -> dict[str, Any]:
    """Return the `guard` entry of an export's metadata, which docs/onnx_robot.py reads."""
    ranges = {key: cloud.far for key, cloud in bounds.clouds.items()}
    ranges |= {key: vector.far for key, vector in bounds.vectors.items()}
    sensors = {}
    for key, sensor in bounds.sensors.items():
        travel = {vector_key: _finite_list(distances) for vector_key, distances in sensor.travel.items()}
        sensors[key] = {**vars(sensor), "travel": travel}
    return {
        "ranges": {key: [_finite_list(allowed.low), _finite_list(allowed.high)] for key, allowed in ranges.items()},
        "shrunk": {key: _least_magnitudes(vector) for key, vector in bounds.vectors.items()},
        "least_spans": {key: cloud.least_span for key, cloud in bounds.clouds.items()},
        "sensors": sensors,
    }


def _finite_list(limits: NDArray) -> list[float]:
    largest = float(np.finfo(np.float32).max)  # JSON has no infinity.
    return np.clip(limits, -largest, largest).tolist()


def _least_magnitudes(vector: VectorBounds) -> list[list[float]]:
    """List [start, stop, least magnitude] for each part that is never near zero, as it would be in a larger unit."""
    entries = []
    for part in vector.parts:
        least = SHRUNK_RATIO * float(part.recorded.magnitudes.max())
        near = near_bounds(part.recorded)
        stays_off_zero = ((near.low > least) | (near.high < -least)).any()
        if part.raw.size > 1 and not is_circular(part.raw) and stays_off_zero:
            entries.append([part.raw.start, part.raw.start + part.raw.size, least])
    return entries
