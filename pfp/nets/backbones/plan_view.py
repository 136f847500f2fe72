"""A cloud encoder that also draws the cloud from above, and finds keypoints in that picture."""

from collections.abc import Sequence

import torch
from einops import einsum, rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Observation, Spec
from pfp.nets.backbones.base import CloudEncoder, require_widths
from pfp.nets.backbones.pointnet import PointNet

_CHANNELS = 16  # Of the first convolution. The later ones have twice as many.
_HALF_FILLED = 0.5  # The weight of points at which a cell counts as half occupied.
_LEAST_CELLS = 4


class PlanView(nn.Module):
    """Maps (b, point, channels) clouds, whose z is up, to the (b, 2 * keypoints) x and y of keypoints.

    A PointNet sees each point alone, and so is slow to tell which part of an object it lies on. Convolutions see a
    point's surroundings, and what they learn in one place holds in all.

    Args:
        cells: How many a side of the picture has.
        reach: How far the picture extends from the clouds' centre, in units of their spread.
    """

    centres: Tensor
    places: Tensor

    def __init__(self, channels: int, cells: int, reach: float, keypoints: int) -> None:
        super().__init__()
        self._cell_size = 2 * reach / (cells - 1)
        self.register_buffer("centres", torch.linspace(-reach, reach, cells), persistent=False)
        map_centres = torch.linspace(-reach, reach, cells // 2)
        self.register_buffer("places", torch.cartesian_prod(map_centres, map_centres), persistent=False)
        self.maps = nn.Sequential(
            nn.Conv2d(channels - 1, _CHANNELS, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(_CHANNELS, 2 * _CHANNELS, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(2 * _CHANNELS, 2 * _CHANNELS, 3, padding=2, dilation=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(2 * _CHANNELS, keypoints, 1, bias=False),  # The softmax would cancel a bias.
        ).to(memory_format=torch.channels_last)

    def draw(self, clouds: Tensor) -> Tensor:
        """Return (b, channels - 1, x, y) pictures: how occupied each cell is, then its height and any colours.

        Each point is shared among the four nearest cells, so the picture changes smoothly as it moves.
        """
        along_x, along_y = (self._shares(clouds[..., axis]) for axis in (0, 1))
        carried = torch.cat([torch.ones_like(clouds[..., :1]), clouds[..., 2:]], dim=-1)
        carried_along_y = rearrange(carried, "b point c -> b point c 1") * along_y[:, :, None]
        sums = einsum(along_x, carried_along_y, "b point x, b point c y -> b c x y")
        return sums / (sums[:, :1] + _HALF_FILLED)

    def _shares(self, coordinates: Tensor) -> Tensor:
        """Turn (b, point) coordinates into each cell's share of each point, (b, point, cell)."""
        cells_away = (coordinates[..., None] - self.centres).abs() / self._cell_size
        return (1 - cells_away).relu()

    def forward(self, clouds: Tensor) -> Tensor:
        maps = self.maps(self.draw(clouds))
        attention = maps.flatten(2).softmax(dim=2)
        return (attention @ self.places).flatten(1)


class _BothViews(nn.Module):
    def __init__(self, points: PointNet, plan: PlanView) -> None:
        super().__init__()
        self.points = points
        self.plan = plan

    def forward(self, clouds: Tensor) -> Tensor:
        return torch.cat([self.points(clouds), self.plan(clouds)], dim=-1)


class PlanViewEncoder(CloudEncoder):
    """For each cloud, a `PointNet` of `widths` and `octaves` beside a `PlanView`."""

    setting_limits = (("cells", 256),)

    def __init__(
        self,
        spec: Spec,
        vector_size: int,
        widths: Sequence[int],
        octaves: int,
        cells: int,
        reach: float,
        keypoints: int,
    ) -> None:
        require_widths("backbone.widths", widths)
        require_count("backbone.octaves", octaves, minimum=0)
        require_count("backbone.cells", cells, minimum=_LEAST_CELLS)
        require_count("backbone.keypoints", keypoints)
        if not 0 < reach < torch.inf:
            raise PfpError(f"backbone.reach must be a number above 0, but is {reach}.")

        def make_net(cloud: Observation) -> nn.Module:
            channels = cloud.shape[1]
            return _BothViews(PointNet(channels, widths, "none", octaves), PlanView(channels, cells, reach, keypoints))

        super().__init__(spec, vector_size, make_net, size=widths[-1] + 2 * keypoints)
