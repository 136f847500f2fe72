"""Backbones: each frame's normalised vectors and clouds to one feature vector."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from einops import rearrange
from robomimic.utils.tensor_utils import time_distributed
from torch import Tensor, nn

from pfp.errors import PfpError, require_choice, require_count
from pfp.spec import Spec


class StateEncoder(nn.Module):
    """Passes the vectors on as they are."""

    def __init__(self, spec: Spec, vector_size: int) -> None:
        super().__init__()
        if clouds := spec.of_kind("cloud"):
            raise PfpError(
                f"backbone=state cannot read the cloud {clouds[0].key!r}. Set backbone=pointnet or obs_mode=state."
            )
        self.feature_size = vector_size

    def forward(self, vectors: Tensor, clouds: Sequence[Tensor]) -> Tensor:
        return vectors


class PointNetEncoder(nn.Module):
    """A PointNet for each cloud, joined with the vectors."""

    def __init__(self, spec: Spec, vector_size: int, widths: Sequence[int], head: Sequence[int], norm: str) -> None:
        super().__init__()
        if not spec.of_kind("cloud"):
            raise PfpError(f"backbone=pointnet needs a point cloud, and none of {list(spec.keys)} is one.")
        self.nets = nn.ModuleList(PointNet(cloud.shape[1], widths, head, norm) for cloud in spec.of_kind("cloud"))
        self.feature_size = vector_size + len(self.nets) * [*widths, *head][-1]

    def forward(self, vectors: Tensor, clouds: Sequence[Tensor]) -> Tensor:
        """Vectors (B, T, D) and clouds (B, T, P, 3 or 6) to (B, T, feature_size)."""
        encoded = [time_distributed(cloud, net) for cloud, net in zip(clouds, self.nets, strict=True)]
        return torch.cat([vectors, *encoded], dim=-1)


class PointNet(nn.Module):
    """An MLP of `widths` on each point, a maximum over points, then an MLP of `head`. No input transform."""

    def __init__(self, channels: int, widths: Sequence[int], head: Sequence[int], norm: str) -> None:
        super().__init__()
        norms = {"none": nn.Identity, "layer": nn.LayerNorm, "batch": nn.BatchNorm1d}
        require_choice("backbone.norm", norm, norms)
        require_count("The length of backbone.widths", len(widths))
        for width in (*widths, *head):
            require_count("Each of backbone.widths and backbone.head", width)
        layers: list[nn.Module] = []
        for before, after in pairwise([channels, *widths]):
            layers += [nn.Linear(before, after), norms[norm](after), nn.ReLU(inplace=True)]
        self.each_point = nn.Sequential(*layers[:-1])
        self.head = nn.Sequential()
        for before, after in pairwise([widths[-1], *head]):
            self.head.extend(nn.Sequential(nn.Mish(), nn.Linear(before, after)))

    def forward(self, clouds: Tensor) -> Tensor:
        """(B, P, channels) to (B, D)."""
        points = self.each_point(rearrange(clouds, "b p c -> (b p) c"))
        # `max` has a much cheaper backward pass than `amax`.
        return self.head(rearrange(points, "(b p) d -> b p d", p=clouds.shape[1]).max(dim=1).values)
