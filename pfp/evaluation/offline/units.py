"""Refusing recorded data that is in other units than a model's, whose errors would be blamed on the policy."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pfp.control.bounds import SHRUNK_RATIO, Bounds, Interval, far_bounds, is_circular
from pfp.core.columns import entry_label
from pfp.core.errors import PfpError
from pfp.core.layouts import Part
from pfp.data.table import Table
from pfp.data.vectors import VectorColumn
from pfp.models.policy import Policy

_MAX_FAR_SHARE = 0.5  # Of an entry's steps. Fewer may be a part of the workspace that is new.


def require_trained_units(model: Policy, table: Table, path: Path) -> None:
    """Refuse vectors or actions that mostly lie where a Controller's guard would stop, or are all far too small."""
    for key, part, recorded, far in _trained_ranges(model):
        column = VectorColumn(table, key)
        found = Interval(*column.bounds)[part.span]
        far_shares = far.excludes(column.at(column.sampled_rows())[:, part.span]).mean(axis=0)
        if far_shares.max() > _MAX_FAR_SHARE:
            index = int(far_shares.argmax())
        elif recorded and part.size > 1 and 0 < found.magnitudes.max() < SHRUNK_RATIO * recorded.magnitudes.max():
            index = int(recorded.magnitudes.argmax())
        else:
            continue
        label = entry_label(model.description["names"].get(key), part.start + index)
        trained = f"was {recorded.low[index]:.4g} to {recorded.high[index]:.4g}" if recorded else f"was a {part.name}"
        raise PfpError(
            f"In {path}, {label} of {key!r} runs from {found.low[index]:.4g} to {found.high[index]:.4g}, and {trained} "
            "in training. Is it in another unit or frame? To score the policy on it all the same, set guard=false."
        )


def _trained_ranges(model: Policy) -> Iterator[tuple[str, Part, Interval | None, Interval]]:
    """Yield each part of a vector, with its range in training unless it wraps, and its far bounds."""
    for key, bounds in Bounds(model).vectors.items():
        for part in bounds.parts:
            yield key, part.raw, None if is_circular(part.raw) else part.recorded, bounds.far[part.raw.span]

    action_range = model.preprocessor.action_range
    actions = Interval(*(np.asarray(bound.cpu()) for bound in (action_range.low, action_range.high)))
    for raw in model.spec.action_parts:
        if not is_circular(raw):
            yield model.spec.action_key, raw, actions[raw.span], far_bounds(actions[raw.span], raw.kind != "other")
