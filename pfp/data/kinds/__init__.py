"""The kinds of column that a model can observe. Each is one module here, behind the interface in base.py.

To add a kind, subclass `Kind` and list it in `KINDS`. The loader, the cache, the controllers and the guard for dead
sensors then serve it. What needs torch is apart from it: its scaling in `Preprocessor`, a backbone that `reads` it,
and any range check in control/input_checks.py. `depth` is the example of each.
"""

from collections.abc import Mapping

import numpy as np

from pfp.core.errors import PfpError
from pfp.core.spec import Observation, Spec
from pfp.data.episodes import Column
from pfp.data.kinds.base import Kind
from pfp.data.kinds.cloud import Cloud
from pfp.data.kinds.depth import Depth
from pfp.data.kinds.image import Image
from pfp.data.kinds.vector import Vector

KINDS: dict[str, Kind] = {kind.name: kind for kind in (Vector(), Image(), Depth(), Cloud())}


def kind_of(observation: Observation) -> Kind:
    return KINDS[observation.kind]


def require_observable(spec: Spec, columns: Mapping[str, Column], source: str) -> None:
    """Refuse the dataset, simulator or robot `source` if its columns cannot be turned into the spec's observations."""
    for observation in spec.observations:
        kind = kind_of(observation)
        shapes = {}
        for key in observation.raw_keys:
            if key not in columns:
                raise PfpError(f"{source} has no {key!r}; it has {', '.join(columns)}.")
            shapes[key] = kind.arranged(observation, np.empty((0, *columns[key].shape))).shape[1:]
            if needed := kind.unmet_shape(observation, key, shapes):
                raise PfpError(f"{source} gives {key!r} with shape {shapes[key]}, but the model needs {needed}.")
