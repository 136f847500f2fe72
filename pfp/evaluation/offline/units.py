"""Refusing recorded data that is in other units than a model's, whose errors would be blamed on the policy."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pfp.control.bounds import SHRUNK_RATIO, Bounds, far_bounds, is_circular
from pfp.control.interval import Interval
from pfp.control.summary import ModelSummary
from pfp.core.columns import entry_label
from pfp.core.errors import PfpError
from pfp.core.layouts import Part
from pfp.core.spec import Spec
from pfp.data.checks.lengths import depth_scale_advice, lengths_in, units_among_episodes
from pfp.data.sampling.windows import Mixture, Windows
from pfp.data.table import Table
from pfp.data.vectors import VectorColumn
from pfp.models.policy import Policy

_MAX_FAR_SHARE = 0.5  # Of an entry's steps. Fewer may be a part of the workspace that is new.
_ALL_THE_SAME = "To score the policy on it all the same, set guard=false."


def require_trained_units(model: Policy, table: Table, spec: Spec, path: Path) -> None:
    """Refuse data in other units than the model's. `spec` is the one with which `table` was read."""
    for doubt in doubts_about_units(model, table, spec, path):
        raise PfpError(f"{doubt} {_ALL_THE_SAME}")


def doubts_about_units(model: Policy, table: Table, spec: Spec, path: Path) -> Iterator[str]:
    yield from _doubts_about_vectors(model, table, path)
    for doubt in units_among_episodes(table, spec):
        yield f"In {path}: {doubt}"

    windows = Mixture([Windows(table, range(len(table.lengths)), spec)])
    for sensor, ratio in model.preprocessor.other_units(windows):
        as_read = next(observation for observation in spec.sensors if observation.key == sensor.key)
        advice = "Store them in the unit of the training data."
        if camera := as_read.depth_camera:
            intrinsics = ",".join(f"{number:g}" for number in camera.intrinsics)
            advice = f"If so, set {depth_scale_advice(as_read, ratio)} dataset.intrinsics.{sensor.key}=[{intrinsics}]."
        yield (
            f"In {path}: {lengths_in(sensor)} are {ratio:.3g} times as large as in training. Are they in another "
            f"unit? {advice}"
        )


def _doubts_about_vectors(model: Policy, table: Table, path: Path) -> Iterator[str]:
    """Find vectors or actions that mostly lie where a Controller's guard would stop, or are all far too small."""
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
        yield (
            f"In {path}, {label} of {key!r} runs from {found.low[index]:.4g} to {found.high[index]:.4g}, and {trained} "
            f"in training. Is it in another unit or frame?"
        )


def _trained_ranges(model: Policy) -> Iterator[tuple[str, Part, Interval | None, Interval]]:
    """Yield each part of a vector, with its range in training unless it wraps, and its far bounds."""
    for key, bounds in Bounds(ModelSummary.of(model)).vectors.items():
        for part in bounds.parts:
            yield key, part.raw, None if is_circular(part.raw) else part.recorded, bounds.far[part.raw.span]

    action_range = model.preprocessor.action_range
    actions = Interval(*(np.asarray(bound.cpu()) for bound in (action_range.low, action_range.high)))
    for raw in model.spec.action_parts:
        if not is_circular(raw):
            yield model.spec.action_key, raw, actions[raw.span], far_bounds(actions[raw.span], raw.kind != "other")
