"""Cloud encoders that pass each point through an MLP and take the maximum."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import require_count
from pfp.core.spec import Observation, Spec
from pfp.nets.backbones.base import CloudEncoder, norm_layer, require_widths


class PointNet(nn.Module):
    """An MLP of `widths` on each point, a maximum over points, then `head`. No input transform.

    A point's coordinates come with their sines and cosines at `octaves` doubling rates, without which a small net
    takes long to tell apart details far smaller than the scene.
    """

    rates: Tensor

    def __init__(self, channels: int, widths: Sequence[int], norm: str, octaves: int = 0) -> None:
        super().__init__()
        self.register_buffer("rates", torch.pi / 2 * 2 ** torch.arange(octaves), persistent=False)
        layers: list[nn.Module] = []
        for before, after in pairwise([channels + 6 * octaves, *widths]):
            layers += [nn.Linear(before, after), norm_layer(norm, after), nn.ReLU(inplace=True)]
        self.each_point, self.head = nn.Sequential(*layers[:-1]), nn.Sequential()

    def forward(self, clouds: Tensor) -> Tensor:
        """(B, P, channels) to (B, D)."""
        if len(self.rates):
            phases = (clouds[..., :3, None] * self.rates).flatten(-2)
            clouds = torch.cat([clouds, phases.sin(), phases.cos()], dim=-1)
        points = self.each_point(rearrange(clouds, "b p c -> (b p) c"))
        # `max` has a much cheaper backward pass than `amax`.
        return self.head(rearrange(points, "(b p) d -> b p d", p=clouds.shape[1]).max(dim=1).values)


class PointNetEncoder(CloudEncoder):
    """PointFlowMatch's: a PointNet whose head is a Mish MLP."""

    def __init__(
        self, spec: Spec, vector_size: int, widths: Sequence[int], head: Sequence[int], norm: str, octaves: int
    ) -> None:
        require_widths("backbone.widths", widths)
        require_widths("backbone.head", head, least=0)
        require_count("backbone.octaves", octaves, minimum=0)

        def make_net(cloud: Observation) -> nn.Module:
            net = PointNet(cloud.shape[1], widths, norm, octaves)
            for before, after in pairwise([widths[-1], *head]):
                net.head.extend(nn.Sequential(nn.Mish(), nn.Linear(before, after)))
            return net

        super().__init__(spec, vector_size, make_net, [*widths, *head][-1])


class DP3Encoder(CloudEncoder):
    """3D Diffusion Policy's (Ze et al., 2024): LayerNorm throughout, and an MLP for the vectors too."""

    def __init__(self, spec: Spec, vector_size: int, widths: Sequence[int], size: int, state_size: int) -> None:
        require_widths("backbone.widths", widths)
        require_count("backbone.size", size)
        require_count("backbone.state_size", state_size)

        def make_net(cloud: Observation) -> nn.Module:
            net = PointNet(cloud.shape[1], widths, "layer")
            # This ReLU is the last point layer's: it is cheaper after the maximum, and the same.
            net.head.extend(nn.Sequential(nn.ReLU(), nn.Linear(widths[-1], size), nn.LayerNorm(size)))
            return net

        super().__init__(spec, state_size if vector_size else 0, make_net, size)
        self.state = nn.Sequential()
        if vector_size:
            self.state = nn.Sequential(nn.Linear(vector_size, state_size), nn.ReLU(), nn.Linear(state_size, state_size))

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        return super().forward(self.state(vectors), sensors)
