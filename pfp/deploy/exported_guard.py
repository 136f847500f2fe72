"""A Controller's bounds as nodes of an export, for a program that runs the graph without pfp."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from pfp.control.bounds import MAX_STRAY_SHARE, Bounds, VectorBounds
from pfp.control.interval import Interval
from pfp.core.vocabulary import INSTRUCTION, Vocabulary
from pfp.deploy.exported_file import GUARD_THRESHOLD
from pfp.processing.language import LEAST_SIMILARITY

_LAST_AXIS = np.array([-1])
_UNIT_LENGTH = Interval(np.array(0.99), np.array(1.01))
_FAMILIAR = Interval(np.array(LEAST_SIMILARITY), np.array(np.inf))
_FINITE = Interval(np.array(np.finfo(np.float32).min, float), np.array(np.finfo(np.float32).max, float))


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


def add_guard_nodes(model: onnx.ModelProto, bounds: Bounds | None, language: Vocabulary | None) -> None:
    """Make every action of a batch NaN if one of its inputs is wrong.

    That is a vector, cloud or noise outside any `bounds`, or an instruction's vector that is none of a likely sentence.

    ONNX has no assertion, and NaN is what every runtime gives alike. One that checks indices, as onnxruntime does on a
    CPU, also fails, in a node that is named after the cause: it looks up the index 1 in a table of one zero.
    """
    editor = _GraphEditor(model.graph)
    model.graph.initializer.append(numpy_helper.from_array(np.array([0.5], np.float32), GUARD_THRESHOLD))
    actions = "unchecked"
    editor.rename("actions", actions)
    for graph_input in model.graph.input:
        for cause, flags in _flags_by_cause(editor, graph_input.name, bounds, language):
            is_wrong = editor.add("Greater", editor.add("ReduceMax", flags, keepdims=0), GUARD_THRESHOLD)
            index = editor.add("Cast", is_wrong, to=TensorProto.INT64)
            zero = editor.add("Gather", np.zeros(1, np.float32), index, name=f"{graph_input.name} {cause}")
            actions = editor.add("Where", is_wrong, np.float32(np.nan), editor.add("Add", actions, zero))
    model.graph.node.append(helper.make_node("Identity", [actions], ["actions"]))


def _flags_by_cause(
    editor: _GraphEditor, name: str, bounds: Bounds | None, language: Vocabulary | None
) -> Iterator[tuple[str, str]]:
    """Add the tests of the input `name`. Yield what each finds, and its flags, which are 1 where it does and else 0."""
    _, _, key = name.partition("/")
    is_far = "is far outside the training range: check its unit and frame"
    if language and key == INSTRUCTION:
        lengths = editor.add("ReduceL2", name, _LAST_AXIS)
        yield "is not the vector of a sentence, whose length is 1", _flag_outside(editor, lengths, _UNIT_LENGTH)
        if bounds:
            cosines = editor.add("ReduceMax", editor.add("MatMul", name, language.vectors.T), _LAST_AXIS)
            yield "is unlike every sentence that was trained on", _flag_outside(editor, cosines, _FAMILIAR)
    elif bounds and key in bounds.vectors:
        vectors = editor.add("Reshape", name, np.array([0, 0, -1]))  # To (b, t, column).
        yield is_far, _flag_outside(editor, vectors, bounds.vectors[key].far)
        if boxes := _larger_units(bounds.vectors[key]):
            yield "is far outside the training range: it is in a larger unit", _flag_inside_any(editor, vectors, boxes)
    elif bounds and key in bounds.clouds:
        yield is_far, _flag_stray_clouds(editor, name, bounds.clouds[key].far)
    if bounds and (name == "noise" or key in bounds.clouds):  # A maximum or the clamp may swallow a NaN.
        yield "is not finite", _flag_outside(editor, name, _FINITE)


def _flag_outside(editor: _GraphEditor, rows: str, allowed: Interval) -> str:
    """Add nodes that give 1 for each entry that is outside `allowed` or NaN, and 0 for the others."""
    is_above_low = editor.add("GreaterOrEqual", rows, allowed.low.astype(np.float32))
    is_below_high = editor.add("LessOrEqual", rows, allowed.high.astype(np.float32))
    is_inside = editor.add("And", is_above_low, is_below_high)
    return editor.add("Cast", editor.add("Not", is_inside), to=TensorProto.FLOAT)


def _flag_inside_any(editor: _GraphEditor, vectors: str, boxes: list[Interval]) -> str:
    """Add nodes that give 1 for each of the (b, t, column) `vectors` and each of the `boxes` that it lies in."""
    stacked = Interval(np.stack([box.low for box in boxes]), np.stack([box.high for box in boxes]))
    entries_outside = _flag_outside(editor, editor.add("Unsqueeze", vectors, np.array([2])), stacked)
    return editor.add("Sub", np.float32(1), editor.add("ReduceMax", entries_outside, _LAST_AXIS))


def _flag_stray_clouds(editor: _GraphEditor, clouds: str, allowed: Interval) -> str:
    """Add nodes that give 1 for each cloud with too many points outside `allowed`, and 0 for the others."""
    points = editor.add("Slice", clouds, np.array([0]), np.array([3]), _LAST_AXIS)
    is_stray = editor.add("ReduceMax", _flag_outside(editor, points, allowed), _LAST_AXIS, keepdims=0)
    stray_share = editor.add("ReduceMean", is_stray, _LAST_AXIS)
    is_far = editor.add("Greater", stray_share, np.float32(MAX_STRAY_SHARE))
    return editor.add("Cast", is_far, to=TensorProto.FLOAT)


def _larger_units(vector: VectorBounds) -> list[Interval]:
    """List every part's `larger_units` as boxes of the whole vector, which leave its other parts free."""
    boxes = []
    for part in vector.parts:
        others = (part.raw.start, len(vector.far.low) - part.raw.start - part.raw.size)
        for box in part.larger_units:
            low = np.pad(box.low, others, constant_values=-np.inf)
            boxes.append(Interval(low, np.pad(box.high, others, constant_values=np.inf)))
    return boxes
