"""Between the robot's units and the network's: derived features, the agent's frame, and normalisation."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from robomimic.utils.tensor_utils import to_tensor
from torch import Tensor, nn

from pfp.data.windows import Mixture, frames_of
from pfp.errors import PfpError
from pfp.nets.normalizer import Normalizer
from pfp.nets.rotations import orthonormalize_6d
from pfp.randomness import position_keys
from pfp.spec import Layout, Spec

_MIN_INPUT_SPREAD = 1e-4
_MIN_ACTION_SPREAD = 1e-6
_WINDOWS_FOR_CLOUD_STATISTICS = 512


def why_not_relative(spec: Spec) -> str | None:
    """What keeps inputs and actions from being expressed relative to the agent, if anything."""
    if not (spec.state_layout and spec.state_layout.positions):
        return "dataset.state_layout declares no position"
    if not spec.action_parts.positions:
        return "dataset.action_layout declares no absolute position"
    sizes = {part.size for part in spec.state_layout.positions + spec.action_parts.positions}
    if len(sizes | ({3} if spec.of_kind("cloud") else set())) > 1:
        return "the declared positions and clouds differ in their number of axes"
    return None


class Preprocessor(nn.Module):
    """With `relative`, positions and clouds are measured from the anchor: where the agent is in the newest frame.

    The axes stay the world's, and the agent's own position is kept as an input. `features` replaces the state.
    """

    state_anchor_axes: Tensor
    action_anchor_axes: Tensor

    def __init__(self, spec: Spec, relative: bool, features: Any = None) -> None:
        super().__init__()
        if relative and (reason := why_not_relative(spec)):
            raise PfpError(f"model.relative=true is not possible: {reason}. Declare it, or set model.relative=false.")
        self.spec, self.features = spec, features
        self._agent = slice(0, 0)
        if relative and spec.state_layout:
            columns = spec.state_layout.positions[0].columns
            self._agent = slice(columns.start, columns.stop)
        anchor_size = self._agent.stop - self._agent.start

        sizes = {item.key: math.prod(item.shape) for item in spec.of_kind("vector")}
        state_layout = spec.state_layout if features is None else features.layout
        if features is not None:
            sizes[str(spec.state_key)] = features.layout.size
        for name, layout, size in [
            ("state_anchor_axes", state_layout, sizes.get(str(spec.state_key), 0)),
            ("action_anchor_axes", spec.action_layout, spec.action_size),
        ]:
            self.register_buffer(name, _anchor_axes(layout if relative else None, size), persistent=False)

        self.vector_size = sum(sizes.values()) + anchor_size
        self.vectors = Normalizer((len(spec.obs_offsets), self.vector_size), _MIN_INPUT_SPREAD)
        self.clouds = nn.ModuleList(Normalizer((3,), _MIN_INPUT_SPREAD) for _ in spec.of_kind("cloud"))
        # One scale for each predicted step: relative to the agent, near targets are much smaller than far ones.
        self.actions = Normalizer((len(spec.action_offsets), spec.action_size), _MIN_ACTION_SPREAD)

    def anchor(self, frames: Mapping[str, Tensor]) -> Tensor:
        """(B, 1 + axes): a zero, which the columns that are not positions subtract, then the anchor if there is one."""
        if self._agent.stop == 0:
            any_frame = next(iter(frames.values()))
            return any_frame.new_zeros(any_frame.shape[0], 1)
        return nn.functional.pad(frames[str(self.spec.state_key)][:, -1, self._agent], (1, 0))

    def forward(self, frames: Mapping[str, Tensor], anchor: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Raw (B, T, ...) frames to normalised vectors (B, T, D) and clouds, each (B, T, P, 3 or 6)."""
        clouds = [
            torch.cat([normalizer(self._moved_cloud(frames[item.key], anchor)), frames[item.key][..., 3:]], dim=-1)
            for item, normalizer in zip(self.spec.of_kind("cloud"), self.clouds, strict=True)
        ]
        return self.vectors(self._joined_vectors(frames, anchor)), clouds

    def normalize_actions(self, actions: Tensor, anchor: Tensor) -> Tensor:
        """Raw (B, H, A) to normalised."""
        return self.actions(self._moved_actions(actions, anchor))

    def restore_actions(self, normalized: Tensor, anchor: Tensor) -> Tensor:
        """Normalised (B, H, A) to raw, with 6-D rotations made valid."""
        actions = self.actions.restore(normalized) + anchor[:, None, self.action_anchor_axes]
        pieces = actions.split([part.size for part in self.spec.action_parts], dim=-1)
        return torch.cat(
            [
                orthonormalize_6d(piece) if part.kind == "rot6d" else piece
                for part, piece in zip(self.spec.action_parts, pieces, strict=True)
            ],
            dim=-1,
        )

    def fit(self, windows: Mixture) -> None:
        """Take the statistics of all of `windows`; for clouds, of an evenly spaced selection."""

        def batches(indices: np.ndarray, keys: list[str], size: int) -> Iterator[tuple[dict, Tensor, Tensor]]:
            for start in range(0, len(indices), size):
                chosen = indices[start : start + size]
                batch = to_tensor(windows.gather(chosen, position_keys(0, chosen), only=keys))
                frames = frames_of(batch)
                yield frames, batch["action"], self.anchor(frames or {"action": batch["action"]})

        everything = np.arange(len(windows))
        vector_keys = [item.key for item in self.spec.of_kind("vector")]
        self.actions.fit(self._moved_actions(actions, at) for _, actions, at in batches(everything, vector_keys, 4096))
        if vector_keys:
            self.vectors.fit(
                self._joined_vectors(frames, at) for frames, _, at in batches(everything, vector_keys, 4096)
            )
        selection = everything[:: math.ceil(len(windows) / _WINDOWS_FOR_CLOUD_STATISTICS)]
        for item, normalizer in zip(self.spec.of_kind("cloud"), self.clouds, strict=True):
            assert isinstance(normalizer, Normalizer)
            selected = batches(selection, [*vector_keys, item.key], 64)
            normalizer.fit((self._moved_cloud(frames[item.key], at) for frames, _, at in selected), isotropic=True)

    def _moved_actions(self, actions: Tensor, anchor: Tensor) -> Tensor:
        return actions - anchor[:, None, self.action_anchor_axes]

    def _moved_cloud(self, cloud: Tensor, anchor: Tensor) -> Tensor:
        return cloud[..., :3] - anchor[:, None, None, 1:] if self._agent.stop else cloud[..., :3]

    def _joined_vectors(self, frames: Mapping[str, Tensor], anchor: Tensor) -> Tensor:
        pieces = [anchor.new_zeros(anchor.shape[0], len(self.spec.obs_offsets), 0)]
        for item in self.spec.of_kind("vector"):
            values = frames[item.key].reshape(*frames[item.key].shape[:2], -1)
            if item.key == self.spec.state_key:
                pieces.append(values[..., self._agent])
                values = values if self.features is None else self.features(values)
                values = values - anchor[:, None, self.state_anchor_axes]
            pieces.append(values)
        return torch.cat(pieces, dim=-1)


def _anchor_axes(layout: Layout | None, size: int) -> Tensor:
    """(size,): for each column, the entry of `Preprocessor.anchor` that it is measured from."""
    axes = torch.zeros(size, dtype=torch.int64)
    for part in layout.positions if layout else []:
        axes[list(part.columns)] = torch.arange(1, part.size + 1)
    return axes
