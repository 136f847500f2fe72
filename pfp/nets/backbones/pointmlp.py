"""PointMLP (Ma et al., 2022): residual MLPs over ever fewer, ever wider neighbourhoods."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Observation, Spec
from pfp.nets.backbones.base import CloudEncoder, norm_layer, require_widths


def _take(values: Tensor, indices: Tensor) -> Tensor:
    """(B, P, D) at (B, ...) indices to (B, ..., D)."""
    return values.gather(1, indices.flatten(1)[..., None].expand(-1, -1, values.shape[-1])).unflatten(
        1, indices.shape[1:]
    )


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """(B, M, 3) and (B, N, 3) to (B, M, N), an axis at a time to save memory."""
    x, y, z = ((first[:, :, None, axis] - second[:, None, :, axis]).square() for axis in range(3))
    return x + y + z


def farthest_order(points: Tensor, count: int) -> Tensor:
    """(B, P, 3) to the (B, count) indices of farthest-point sampling, from the point farthest from the mean."""
    distances = _squared_distances(points.mean(dim=1, keepdim=True), points)[:, 0]
    chosen: list[Tensor] = []
    for _ in range(count):
        chosen.append(distances.argmax(dim=1, keepdim=True))
        latest = _squared_distances(_take(points, chosen[-1]), points)[:, 0]
        distances = latest if len(chosen) == 1 else distances.minimum(latest)
    return torch.cat(chosen, dim=1)


class _Residual(nn.Module):
    def __init__(self, width: int, bottleneck: int, norm: str) -> None:
        super().__init__()
        inner = max(1, width // bottleneck)
        self.layers = nn.Sequential(*_layer(width, inner, norm), *_layer(inner, width, norm)[:-1])

    def forward(self, rows: Tensor) -> Tensor:
        return (rows + self.layers(rows)).relu()


def _layer(before: int, after: int, norm: str) -> list[nn.Module]:
    return [nn.Linear(before, after), norm_layer(norm, after), nn.ReLU()]


def _on_rows(layers: nn.Module, values: Tensor) -> Tensor:
    return layers(values.flatten(0, -2)).unflatten(0, values.shape[:-1])


class _Stage(nn.Module):
    """Keeps the first half of the points, each with features pooled from its nearest neighbours."""

    def __init__(
        self, before: int, after: int, kept: int, neighbours: int, blocks: int, bottleneck: int, norm: str
    ) -> None:
        super().__init__()
        self._kept, self._neighbours = kept, neighbours
        self.gain, self.shift = nn.Parameter(torch.ones(before)), nn.Parameter(torch.zeros(before))
        self.before_pooling = nn.Sequential(
            *_layer(2 * before, after, norm), *(_Residual(after, bottleneck, norm) for _ in range(blocks))
        )
        self.after_pooling = nn.Sequential(*(_Residual(after, bottleneck, norm) for _ in range(blocks)))

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Points (B, P, 3) and features (B, P, before) to (B, kept, 3) and (B, kept, after)."""
        centres, own = points[:, : self._kept], features[:, : self._kept, None]
        nearest = _squared_distances(centres, points).topk(self._neighbours, largest=False).indices
        offsets = (_take(features, nearest) - own).float()  # Their squares would overflow or vanish in fp16.
        # The paper's geometric affine module: one scale for all of a cloud's neighbourhoods.
        offsets = offsets * (offsets.square().mean(dim=(1, 2, 3), keepdim=True) + 1e-10).rsqrt()
        grouped = torch.cat([offsets * self.gain + self.shift, own.float().expand_as(offsets)], dim=-1)
        return centres, _on_rows(self.after_pooling, _on_rows(self.before_pooling, grouped).max(dim=2).values)


class PointMLP(nn.Module):
    def __init__(
        self,
        cloud: Observation,
        widths: Sequence[int],
        neighbours: int,
        blocks: int,
        bottleneck: int,
        size: int,
        norm: str,
    ) -> None:
        super().__init__()
        count, channels = cloud.shape
        if count < 2 ** (len(widths) - 1):
            raise PfpError(
                f"backbone.widths halves the cloud {len(widths) - 1} times, so dataset.n_points={count} is too few."
            )
        self._half = count // 2
        self.embedding = nn.Sequential(*_layer(channels, widths[0], norm))
        self.stages = nn.ModuleList(
            _Stage(before, after, count >> depth + 1, min(neighbours, count >> depth), blocks, bottleneck, norm)
            for depth, (before, after) in enumerate(pairwise(widths))
        )
        self.head = nn.Linear(widths[-1], size)

    def forward(self, clouds: Tensor) -> Tensor:
        """(B, P, channels) to (B, size)."""
        # Any beginning of a farthest-point sample is one too, so one ordering serves every stage.
        first = farthest_order(clouds[..., :3], self._half)
        ranks = torch.zeros_like(clouds[..., 0]).scatter(
            1, first, torch.arange(-self._half, 0).to(clouds).expand_as(first)
        )
        clouds = _take(clouds, ranks.argsort(dim=1))
        points, features = clouds[..., :3], _on_rows(self.embedding, clouds)
        for stage in self.stages:
            points, features = stage(points, features)
        return self.head(features.max(dim=1).values)


class PointMLPEncoder(CloudEncoder):
    """`widths` are the embedding's and then each stage's. A residual block narrows by `bottleneck` in its middle."""

    def __init__(
        self,
        spec: Spec,
        vector_size: int,
        widths: Sequence[int],
        neighbours: int,
        blocks: int,
        bottleneck: int,
        size: int,
        norm: str,
    ) -> None:
        require_widths("backbone.widths", widths, least=2)
        for name, value in {"neighbours": neighbours, "blocks": blocks, "bottleneck": bottleneck, "size": size}.items():
            require_count(f"backbone.{name}", value)
        super().__init__(
            spec, vector_size, lambda cloud: PointMLP(cloud, widths, neighbours, blocks, bottleneck, size, norm), size
        )
