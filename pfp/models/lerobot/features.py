"""pfp's columns as LeRobot's features, and the statistics by which LeRobot normalises those."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor, nn

from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.data.sampling.windows import Mixture

ACTION = "action"
STATE = "observation.state"
ENVIRONMENT = "observation.environment_state"
_IMAGE_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "min": (0, 0, 0), "max": (1, 1, 1)}
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q90": 0.9, "q99": 0.99}
_STATISTICS = ("mean", "std", "min", "max", *_QUANTILES)


def camera_feature(column: str) -> str:
    return column if column.startswith("observation.image") else f"observation.images.{column}"


class Features:
    """A column with one of LeRobot's names keeps it. Other vectors are joined as the state, and cameras renamed.

    Attributes:
        vectors: By feature, the columns that are joined.
        cameras: By feature, its column, and its view if that holds several.
    """

    def __init__(self, spec: Spec) -> None:
        for sensor in spec.sensors:
            if sensor.kind != "image":
                raise PfpError(
                    f"LeRobot's policies read vectors and cameras, and {sensor.key!r} is a {sensor.kind}. Choose "
                    "others with obs_mode= or obs_keys=."
                )
        self._spec = spec
        self._shapes = {observation.key: observation.shape for observation in spec.observations}
        self.cameras: dict[str, tuple[str, int | None]] = {}
        for camera in spec.sensors:
            name = camera_feature(camera.key)
            if len(camera.shape) > 3:
                self.cameras |= {f"{name}_{view}": (camera.key, view) for view in range(camera.shape[0])}
            else:
                self.cameras[name] = (camera.key, None)

        keys = [vector.key for vector in spec.vectors]
        vectors = {STATE: [key for key in keys if key != ENVIRONMENT]}
        vectors[ENVIRONMENT] = [key for key in keys if key == ENVIRONMENT]
        if not self.cameras and not vectors[ENVIRONMENT]:  # LeRobot's policies need one of the two.
            vectors[ENVIRONMENT] = keys
        self.vectors = {name: columns for name, columns in vectors.items() if columns}

    @property
    def sizes(self) -> dict[str, int]:
        """Of each vector feature, and of the action."""
        sizes = {name: sum(int(np.prod(self._shapes[key])) for key in keys) for name, keys in self.vectors.items()}
        return {**sizes, ACTION: self._spec.action_size}

    def require_within_padding(self, config: Any) -> None:
        """Some policies pad the state and the actions to fixed sizes. Longer ones crash them, or are cut off."""
        for name, setting in {STATE: "max_state_dim", ACTION: "max_action_dim"}.items():
            if (size := self.sizes.get(name, 0)) > (limit := getattr(config, setting, None) or size):
                raise PfpError(
                    f"{name} has {size} numbers, and LeRobot's {config.type} takes {limit}. Choose fewer with "
                    f"dataset.columns, or train without load_path and with model.settings.{setting}={size}."
                )

    def to_json(self) -> dict[str, Any]:
        """Return a config's `input_features` and `output_features`."""
        inputs = {}
        for name in self.vectors:
            inputs[name] = {"type": "STATE" if name == STATE else "ENV", "shape": [self.sizes[name]]}
        for name, (key, _) in self.cameras.items():
            inputs[name] = {"type": "VISUAL", "shape": [3, *self._shapes[key][-3:-1]]}
        outputs = {ACTION: {"type": "ACTION", "shape": [self._spec.action_size]}}
        return {"input_features": inputs, "output_features": outputs}

    def __call__(self, frames: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Turn raw (B, T, ...) frames into (B, T, size) vectors and (B, T, 3, height, width) images from 0 to 1."""
        features = {name: self.joined(name, frames) for name in self.vectors}
        for name, (key, view) in self.cameras.items():
            images = frames[key] if view is None else frames[key][:, :, view]
            # The view stays channels-last in memory, in which convolutions are faster.
            features[name] = rearrange(images, "b t h w c -> b t c h w") / 255
        return features

    def joined(self, name: str, frames: Mapping[str, Tensor]) -> Tensor:
        """Return the (B, T, size) vector feature `name`."""
        return torch.cat([rearrange(frames[key], "b t ... -> b t (...)") for key in self.vectors[name]], dim=-1).float()

    def rows(self, windows: Mixture) -> Iterator[tuple[str, NDArray]]:
        """Yield each vector feature and the action, with its (step, size) values in the training data."""
        for name, keys in {**self.vectors, ACTION: [self._spec.action_key]}.items():
            columns = [np.concatenate(list(windows.iter_rows(key))) for key in keys]
            yield name, np.hstack([rearrange(column, "step ... -> step (...)") for column in columns])


class Statistics(nn.Module):
    """Each feature's (statistic, size) buffer, in the order of `_STATISTICS`. What is not known is infinite."""

    def __init__(self, features: Features) -> None:
        super().__init__()
        self._features = features
        self._names = [*features.sizes, *features.cameras]
        for name in self._names:
            self.register_buffer(
                self._key(name), torch.full((len(_STATISTICS), features.sizes.get(name, 3)), torch.inf)
            )

    def _key(self, name: str) -> str:
        return f"feature_{self._names.index(name)}"

    def fit(self, rows_by_feature: Mapping[str, NDArray]) -> None:
        """Take those of (row, size) vectors. Images get ImageNet's, as in LeRobot's trainer."""
        statistics: dict[str, Any] = dict.fromkeys(self._features.cameras, _IMAGE_STATISTICS)
        for name, rows in rows_by_feature.items():
            rows = rows.astype(np.float64)
            statistics[name] = {"mean": rows.mean(0), "std": rows.std(0), "min": rows.min(0), "max": rows.max(0)}
            statistics[name] |= zip(_QUANTILES, np.quantile(rows, list(_QUANTILES.values()), axis=0), strict=True)
        self.assign(statistics)

    def assign(self, statistics: Mapping[str, Mapping[str, Any]]) -> None:
        for name in self._names:
            for row, statistic in zip(self.get_buffer(self._key(name)), _STATISTICS, strict=True):
                row.copy_(torch.as_tensor(statistics.get(name, {}).get(statistic, torch.inf)).flatten())

    def known(self) -> dict[str, dict[str, Tensor]]:
        """Return them as LeRobot's processors take them."""
        statistics = {}
        for name in self._names:
            rows = self.get_buffer(self._key(name)).clone()
            rows = rows[..., None, None] if name in self._features.cameras else rows
            statistics[name] = {key: row for key, row in zip(_STATISTICS, rows, strict=True) if row.isfinite().all()}
        return {name: known for name, known in statistics.items() if known}
