"""PointMLP (Ma et al., 2022): residual MLPs over ever fewer, ever wider neighbourhoods of a point cloud."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from einops import rearrange, reduce, repeat
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Observation, Spec
from pfp.nets.backbones.base import CloudEncoder, norm_layer, require_widths

_VARIANCE_EPSILON = 1e-10


class PointMLPEncoder(CloudEncoder):
    """A PointMLP for each cloud.

    Args:
        widths: The features of a point after the embedding, and then after each stage.
        neighbours: How many nearest points a stage pools over.
        blocks: The residual blocks of a stage before its pooling, and again after it.
        bottleneck: The factor by which a residual block narrows in its middle.
        size: The number of features of one cloud.
        norm: What follows each linear layer: `none`, `layer` or `batch`.
    """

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
        require_count("backbone.neighbours", neighbours)
        require_count("backbone.blocks", blocks)
        require_count("backbone.bottleneck", bottleneck)
        require_count("backbone.size", size)

        def make_net(cloud: Observation) -> nn.Module:
            return PointMLP(cloud, widths, neighbours, blocks, bottleneck, size, norm)

        super().__init__(spec, vector_size, make_net, size)


class PointMLP(nn.Module):
    """An embedding of each point, stages that each halve the cloud, and a maximum over the points that are left.

    `PointMLPEncoder` describes the arguments.
    """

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
        n_points, channels = cloud.shape
        n_stages = len(widths) - 1
        if n_points < 2**n_stages:
            raise PfpError(
                f"backbone.widths halves the cloud {n_stages} times, so dataset.n_points={n_points} is too few."
            )
        self._n_sampled = n_points // 2
        self.embedding = nn.Sequential(*_linear_norm_relu(channels, widths[0], norm))
        self.stages = nn.ModuleList()
        for in_width, out_width in pairwise(widths):
            n_centres = n_points // 2
            n_neighbours = min(neighbours, n_points)
            self.stages.append(_Stage(in_width, out_width, n_centres, n_neighbours, blocks, bottleneck, norm))
            n_points = n_centres
        self.head = nn.Linear(widths[-1], size)

    def forward(self, clouds: Tensor) -> Tensor:
        """Encode (b, point, 3 or 6) clouds as (b, size) features."""
        clouds = self._farthest_points_first(clouds)
        points = clouds[..., :3]
        features = _on_each_point(self.embedding, clouds)
        for stage in self.stages:
            points, features = stage(points, features)
        return self.head(features.max(dim=1).values)

    def _farthest_points_first(self, clouds: Tensor) -> Tensor:
        """Reorder the points so that the first half is a farthest-point sample.

        Any beginning of such a sample is one too, so this one ordering serves every stage.
        """
        sampled = farthest_order(clouds[..., :3], self._n_sampled)
        negative_ranks = torch.arange(-self._n_sampled, 0, device=clouds.device).to(clouds).expand_as(sampled)
        ranks = torch.zeros_like(clouds[..., 0]).scatter(1, sampled, negative_ranks)  # The other points rank 0.
        return _gather_points(clouds, ranks.argsort(dim=1))


class _Stage(nn.Module):
    """One of the paper's stages. The first points become centres, which pool the features of their neighbours."""

    def __init__(
        self, in_width: int, out_width: int, n_centres: int, n_neighbours: int, blocks: int, bottleneck: int, norm: str
    ) -> None:
        super().__init__()
        self._n_centres = n_centres
        self._n_neighbours = n_neighbours
        self.gain = nn.Parameter(torch.ones(in_width))
        self.shift = nn.Parameter(torch.zeros(in_width))
        self.before_pooling = nn.Sequential(*_linear_norm_relu(2 * in_width, out_width, norm))
        self.after_pooling = nn.Sequential()
        for layers in (self.before_pooling, self.after_pooling):
            for _ in range(blocks):
                layers.append(_ResidualBlock(out_width, bottleneck, norm))

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Reduce points (b, point, 3) and features (b, point, in_width) to (b, centre, 3), (b, centre, out_width)."""
        centres = points[:, : self._n_centres]
        centre_features = rearrange(features[:, : self._n_centres], "b centre d -> b centre 1 d")
        nearest = _squared_distances(centres, points).topk(self._n_neighbours, largest=False).indices
        offsets = self._geometric_affine(_gather_points(features, nearest) - centre_features)

        neighbourhoods = torch.cat([offsets, centre_features.float().expand_as(offsets)], dim=-1)
        pooled = _on_each_point(self.before_pooling, neighbourhoods).max(dim=2).values
        return centres, _on_each_point(self.after_pooling, pooled)

    def _geometric_affine(self, offsets: Tensor) -> Tensor:
        """Compute gain * offsets / sigma + shift, with one sigma for all of a cloud's neighbourhoods."""
        offsets = offsets.float()  # Their squares would overflow or vanish in fp16.
        variance = reduce(offsets.square(), "b centre neighbour d -> b 1 1 1", "mean")
        return offsets * (variance + _VARIANCE_EPSILON).rsqrt() * self.gain + self.shift


class _ResidualBlock(nn.Module):
    def __init__(self, width: int, bottleneck: int, norm: str) -> None:
        super().__init__()
        narrow_width = max(1, width // bottleneck)
        self.layers = nn.Sequential(
            *_linear_norm_relu(width, narrow_width, norm), nn.Linear(narrow_width, width), norm_layer(norm, width)
        )

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.layers(features)).relu()


def _linear_norm_relu(in_width: int, out_width: int, norm: str) -> list[nn.Module]:
    return [nn.Linear(in_width, out_width), norm_layer(norm, out_width), nn.ReLU()]


def _on_each_point(layers: nn.Module, features: Tensor) -> Tensor:
    """Apply `layers` to (..., d) features as a table of rows, which BatchNorm needs."""
    rows = rearrange(features, "... d -> (...) d")
    return layers(rows).unflatten(0, features.shape[:-1])


def farthest_order(points: Tensor, count: int) -> Tensor:
    """Sample farthest points, beginning with the one that is farthest from the cloud's mean.

    Args:
        points: (b, point, 3).
        count: How many to choose.

    Returns:
        (b, count) indices, in the order in which they were chosen.
    """
    distances = _squared_distances(points.mean(dim=1, keepdim=True), points)[:, 0]
    chosen = []
    for step in range(count):
        farthest = distances.argmax(dim=1, keepdim=True)
        chosen.append(farthest)
        to_farthest = _squared_distances(_gather_points(points, farthest), points)[:, 0]
        # The mean is not one of the chosen points, so the distances to it are dropped.
        distances = to_farthest if step == 0 else distances.minimum(to_farthest)
    return torch.cat(chosen, dim=1)


def _gather_points(features: Tensor, indices: Tensor) -> Tensor:
    """Pick from (b, point, d) features at (b, ...) indices, which gives (b, ..., d)."""
    index_of_each_feature = repeat(indices.flatten(1), "b index -> b index d", d=features.shape[-1])
    return features.gather(1, index_of_each_feature).unflatten(1, indices.shape[1:])


def _squared_distances(centres: Tensor, points: Tensor) -> Tensor:
    """Measure from (b, centre, 3) to (b, point, 3), which gives (b, centre, point)."""

    def along(axis: int) -> Tensor:
        return (centres[:, :, None, axis] - points[:, None, :, axis]).square()

    return along(0) + along(1) + along(2)  # An axis at a time saves memory.
