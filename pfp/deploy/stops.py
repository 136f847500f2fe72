"""A Controller's guard for an export: as nodes that fail, and as numbers for the code that runs the graph."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pfp.control.bounds import SHRUNK, STRAY_POINTS, Bounds, Interval, is_circular, near_to


def add_stops(model: onnx.ModelProto, bounds: Bounds) -> None:
    """Make the graph fail, in a node that is named after the cause, on a vector or cloud far outside the bounds.

    ONNX has no assertion. So the actions wait for a look-up in a table of one zero, whose index is 1 for such input.
    """
    graph = model.graph
    for node in graph.node:
        node.output[:] = ["unchecked" if name == "actions" else name for name in node.output]
        node.input[:] = ["unchecked" if name == "actions" else name for name in node.input]

    def add(operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"stop/constant{len(graph.initializer)}")
            if not isinstance(value, str):
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), names[-1]))
        output = f"stop/{len(graph.node)}"
        graph.node.append(helper.make_node(operator, names, [output], name or output, **attributes))
        return output

    def outside(values: str, allowed: Interval) -> str:
        """1 or 0 for each value. NaN is outside."""
        is_above = add("GreaterOrEqual", values, allowed.low.astype(np.float32))
        is_below = add("LessOrEqual", values, allowed.high.astype(np.float32))
        return add("Cast", add("Not", add("And", is_above, is_below)), to=TensorProto.FLOAT)

    actions = "unchecked"
    for name in (item.name for item in graph.input):
        key = name.partition("/")[2]
        if key in bounds.vectors:
            flags = outside(add("Reshape", name, np.array([0, 0, -1])), bounds.vectors[key].far)
        elif key in bounds.clouds:
            points = add("Slice", name, np.array([0]), np.array([3]), np.array([-1]))
            is_stray = add("ReduceMax", outside(points, bounds.clouds[key]), np.array([-1]), keepdims=0)
            is_far = add("Greater", add("ReduceMean", is_stray, np.array([-1])), np.float32(STRAY_POINTS))
            flags = add("Cast", is_far, to=TensorProto.FLOAT)
        else:
            continue
        index = add("Cast", add("ReduceMax", flags, keepdims=0), to=TensorProto.INT64)
        cause = f"{name} is far outside the training range: check its unit and frame"
        actions = add("Add", actions, add("Gather", np.zeros(1, np.float32), index, name=cause))
    graph.node.append(helper.make_node("Identity", [actions], ["actions"]))


def stops_as_json(bounds: Bounds) -> dict[str, Any]:
    """The metadata's `guard`, which docs/deploying.md explains."""
    largest = float(np.finfo(np.float32).max)  # JSON has no infinity.

    def plain(values: np.ndarray) -> list[float]:
        return np.clip(values, -largest, largest).tolist()

    ranges = {**bounds.clouds, **{key: vector.far for key, vector in bounds.vectors.items()}}
    sensors = {
        key: {**vars(sensor), "travel": {name: plain(values) for name, values in sensor.travel.items()}}
        for key, sensor in bounds.sensors.items()
    }
    return {
        "ranges": {key: [plain(allowed.low), plain(allowed.high)] for key, allowed in ranges.items()},
        "shrunk": {key: list(_shrinking_parts(bounds, key)) for key in bounds.vectors},
        "least_spans": {key: 0.002 * float(bounds.recorded[key][:3].widths.max()) for key in bounds.clouds},
        "sensors": sensors,
    }


def _shrinking_parts(bounds: Bounds, key: str) -> Any:
    """[start, stop, least magnitude] of the parts that cannot be near zero, as they would be in a larger unit."""
    for part, inner in zip(*bounds.forms[key], strict=True):
        recorded = bounds.recorded[key][inner.span]
        least = SHRUNK * float(recorded.magnitudes.max())
        near = near_to(recorded)
        if part.size > 1 and not is_circular(part) and ((near.low > least) | (near.high < -least)).any():
            yield [part.start, part.start + part.size, least]
