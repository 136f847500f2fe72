"""Telling from their sizes that depth images or clouds are in different units of length."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from pfp.core.spec import Observation, Spec
from pfp.data.numbering import as_typed_ranges
from pfp.data.table import Table

_MIN_UNIT_RATIO = 50  # Half that of metres and centimetres, since scenes differ too.
_MIN_GAP = 10  # Between the nearest two episodes of different units.
_CAMERA_REACH = (0.02, 8.0)  # In metres. One camera may see both ends, as a wrist camera does.
_USUAL_UNITS = (1, 1e-3, 1e-4)  # In metres.
_NEAR_SHARE = 0.1  # An episode is judged by its near readings, since a simulator's sky may fill most of a picture.
_PROBED_STEPS = (0.1, 0.5, 0.9)  # As shares of an episode.


def differ_in_unit(first: float, second: float) -> bool:
    """Tell whether two typical lengths are too far apart to be of a near scene and a far one."""
    small, large = sorted((first, second))
    nearest, farthest = _CAMERA_REACH
    is_within_reach = any(nearest <= small * unit and large * unit <= farthest for unit in _USUAL_UNITS)
    return small > 0 and large > _MIN_UNIT_RATIO * small and not is_within_reach


def with_lengths(spec: Spec) -> list[Observation]:
    """List the depth images and the clouds."""
    return [*spec.of_kind("depth"), *spec.of_kind("cloud")]


def lengths_in(observation: Observation) -> str:
    """Name, for a message, what is measured of this observation."""
    is_of_depths = observation.kind == "depth" or observation.depth_camera
    return f"The {'depths' if is_of_depths else 'clouds'} in {observation.key!r}"


def depth_scale_advice(cloud: Observation, ratio: float) -> str:
    """Write the key that undoes the unit of a cloud from depths, which is `ratio` times as large as it should be."""
    assert cloud.depth_camera is not None
    powers = math.log10(ratio)
    is_about_1000 = 2.4 < abs(powers) < 3.7  # Millimetres are the likeliest, and scenes differ too.
    factor = 10 ** (math.copysign(3, powers) if is_about_1000 else round(powers))
    return f"dataset.depth_scale.{cloud.key}={cloud.depth_camera.scale / factor:g}"


def units_among_episodes(table: Table, spec: Spec) -> Iterator[str]:
    """Describe each column whose episodes fall into two groups that are a unit apart."""
    for observation in with_lengths(spec):
        sizes = _episode_sizes(table, observation)
        order = sorted(sizes, key=sizes.__getitem__)
        ascending = np.array([sizes[episode] for episode in order])
        gaps = ascending[1:] / ascending[:-1]
        if not gaps.size or gaps.max() < _MIN_GAP:
            continue
        cut = int(gaps.argmax()) + 1
        (odd, odd_size), (_, usual_size) = sorted(
            ((order[side], float(np.median(ascending[side]))) for side in (slice(cut), slice(cut, None))),
            key=lambda group: len(group[0]),
        )
        if differ_in_unit(odd_size, usual_size):
            numbers = as_typed_ranges([table.number_of(episode) for episode in odd])
            yield (
                f"{lengths_in(observation)} are {odd_size / usual_size:.3g} times as large in the episodes {numbers} "
                "as in the others. Are metres and millimetres mixed? Store them in one unit, or add those episodes "
                "to dataset.exclude_episodes."
            )


def units_among_datasets(tables: Mapping[str, Table], spec: Spec) -> Iterator[str]:
    """Describe each column whose unit is not that of the first table. `tables` are by what a message calls them."""
    for observation in with_lengths(spec) if len(tables) > 1 else ():
        by_episode = {name: list(_episode_sizes(table, observation).values()) for name, table in tables.items()}
        sizes = [(name, float(np.median(found))) for name, found in by_episode.items() if found]
        for name, size in sizes[1:]:
            first_name, first_size = sizes[0]
            if differ_in_unit(size, first_size):
                yield (
                    f"{lengths_in(observation)} are {size / first_size:.3g} times as large in {name} as in "
                    f"{first_name}. Are metres and millimetres mixed? Store them in one unit."
                )


def _episode_sizes(table: Table, observation: Observation) -> dict[int, float]:
    """Return a typical length of each episode that shows one, by its position."""
    sizes = {}
    for episode, (first_row, length) in enumerate(zip(table.first_rows, table.lengths, strict=True)):
        rows = np.unique(first_row + (np.array(_PROBED_STEPS) * length).astype(np.int64))
        if size := _size_of(table.columns[observation.key][rows], observation):
            sizes[episode] = size
    return sizes


def _size_of(frames: NDArray, observation: Observation) -> float:
    """Return how far the near things in some frames are from their camera or, if that is unknown, a cloud's width."""
    if observation.kind == "depth":
        distances = frames[frames > 0]
    else:
        points = frames[..., :3][~np.isnan(frames[..., 0])]
        camera = observation.depth_camera
        if camera is None:
            return 2 * float(np.median(np.linalg.norm(points - np.median(points, axis=0), axis=1)))
        distances = np.linalg.norm(points - (camera.pose[3::4] if camera.pose else 0), axis=1)
    return float(np.quantile(distances, _NEAR_SHARE)) if distances.size else 0.0
