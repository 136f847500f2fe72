"""Keypoints that need no training: the centroids of the colours that mark small, moving things.

From ten demonstrations a network learns to recognise each one, long before it learns where an object of a few pixels
is. These keypoints say so from the first step, to a fraction of a pixel.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Spec
from pfp.nets.backbones.base import require_widths
from pfp.nets.backbones.images import ImageEncoder, center_pixels, small_cnn

log = logging.getLogger(__name__)

_LEVELS = 64  # To which each channel is quantised.
_RADII = (2, 4, 8, 16)  # Of the balls of colours that are tried, in those levels.
_CANDIDATES = 4096  # The most colours on which such balls are centred.
_GROUP_LEVELS = 16  # Balls whose centres lie in one cube of this side are searched together.
_FRAMES = 64  # From which the colours are chosen.
_LEAST_PIXELS = 4  # Fewer are a speckle.
_SHARE_OF_FRAMES = 0.6  # In which a blob must be there, and be compact.
_MOST_OVERLAP = 0.1  # The share of a blob's pixels that may belong to a better one.
# These lengths are in halves of the image's longer side.
_LARGEST_SPREAD = 0.16
_SMALL_SPREAD = 0.03  # A blob gains little by being more compact.
_LEAST_TRAVEL = 0.016
_UNIT = 0.1  # Of the features. Objects are placed within about this.

_FEATURES = 3  # A keypoint's row and column, and 1 if its colour is out of sight.


def _color_codes(images: Tensor) -> Tensor:
    """Number the quantised colours of (b, 3, h, w) images from 0 to 1, as (b, pixel)."""
    levels = (images * (255 * _LEVELS / 256)).add_(0.5 * _LEVELS / 256).floor_()  # In place, since they are large.
    red, green, blue = levels.unbind(dim=1)
    return blue.add(green, alpha=_LEVELS).add_(red, alpha=_LEVELS**2).int().flatten(1)


def _colors_of(codes: Tensor) -> Tensor:
    """Return the (n, 3) levels that (n,) codes stand for."""
    return torch.stack([codes // _LEVELS**2, codes // _LEVELS % _LEVELS, codes % _LEVELS], dim=1).float()


def _members(balls: Tensor, colors: Tensor) -> Tensor:
    """Tell which (color, 3) colours lie in which (ball, 4) balls, each a centre and a radius, as (ball, color)."""
    return torch.cdist(balls[:, :3], colors) < balls[:, 3:] - 1e-2  # The margin is for rounding.


@dataclass(frozen=True)
class _Blobs:
    """How well each of some balls of colours marks one moving thing (0 if it does not), and where that usually is."""

    scores: Tensor  # (ball,)
    centres: Tensor  # (ball, 2)

    @classmethod
    def measure(cls, moments: Tensor) -> "_Blobs":
        """`moments` is (ball, frame, 4): the sums of 1, row, column and squared distance over a ball's pixels."""
        pixels = moments[..., 0]
        means = moments[..., 1:] / pixels[..., None].clamp(min=1)
        centroids = means[..., :2]
        spreads = (means[..., 2] - centroids.square().sum(dim=-1)).clamp(min=0).sqrt()
        is_seen = pixels >= _LEAST_PIXELS
        spread = torch.where(is_seen, spreads, 1.0).quantile(_SHARE_OF_FRAMES, dim=1)

        weights = (is_seen / is_seen.sum(dim=1, keepdim=True).clamp(min=1))[..., None]
        centres = (weights * centroids).sum(dim=1)
        travel = (weights * (centroids - centres[:, None]).square()).sum(dim=(1, 2)).sqrt()
        is_marker = (spread < _LARGEST_SPREAD) & (travel > _LEAST_TRAVEL)
        return cls(is_marker * pixels.median(dim=1).values.sqrt() / (spread + _SMALL_SPREAD), centres)


class ColorKeypoints(nn.Module):
    """Maps (b, 3, h, w) images from 0 to 1 to (b, 3 * count) features. `fit` chooses the colours.

    Attributes:
        keypoint_of: For each colour's code, the keypoint that it marks, or `count` for none.
        centres: (count, 2), where each keypoint usually is.
    """

    keypoint_of: Tensor
    centres: Tensor
    places: Tensor

    def __init__(self, height: int, width: int, count: int) -> None:
        super().__init__()
        self._count = count
        self._half_side = max(height, width) / 2
        self.register_buffer("keypoint_of", torch.full((_LEVELS**3,), count, dtype=torch.uint8))
        self.register_buffer("centres", torch.zeros(count, 2))
        # In whole pixels, whose sums are exact in any order.
        places = torch.cartesian_prod(torch.arange(height) - height // 2, torch.arange(width) - width // 2)
        self.register_buffer("places", places.T.float().contiguous(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        codes = _color_codes(images)
        keypoints = self.keypoint_of.index_select(0, codes.flatten()).long().view_as(codes)
        nothing = images.new_zeros(images.shape[0], self._count + 1)
        pixels, rows, columns = (
            nothing.scatter_add(1, keypoints, values.expand_as(keypoints))[:, :-1, None]
            for values in (torch.ones_like(self.places[0]), *self.places)
        )
        centroids = torch.cat([rows, columns], dim=-1) / (pixels.clamp(min=1) * self._half_side)
        is_seen = pixels.clamp(max=1)
        return torch.cat([is_seen * (centroids - self.centres) / _UNIT, 1 - is_seen], dim=-1).flatten(1)

    def fit(self, images: Tensor) -> int:
        """Choose the best blobs of colour in (frame, 3, h, w) images, and return how many there are."""
        codes, color_of_pixel = _color_codes(images).cpu().unique(return_inverse=True)
        colors = _colors_of(codes)
        places = self.places.T.cpu() / self._half_side
        powers = torch.cat([torch.ones(len(places), 1), places, places.square().sum(dim=1, keepdim=True)], dim=1)
        moments = torch.stack([torch.zeros(len(codes), 4).index_add_(0, frame, powers) for frame in color_of_pixel], 1)
        pixels = moments[..., 0].sum(dim=1)

        balls = _candidate_balls(colors, pixels)
        blobs = _Blobs.measure(_sums_in_balls(balls, colors, moments))

        chosen: list[int] = []
        is_taken = torch.zeros(len(colors), dtype=torch.bool)
        for index in blobs.scores.argsort(descending=True, stable=True)[: int(blobs.scores.count_nonzero())].tolist():
            is_member = _members(balls[index, None], colors)[0]
            if pixels[is_member & is_taken].sum() <= _MOST_OVERLAP * pixels[is_member].sum():
                chosen.append(index)
                is_taken |= is_member
            if len(chosen) == self._count:
                break

        # A colour marks the best blob that has it. The last row holds every colour, and stands for none.
        marks = torch.zeros(self._count + 1, _LEVELS**3, dtype=torch.uint8)
        marks[: len(chosen)] = _members(balls[chosen], _colors_of(torch.arange(_LEVELS**3)))
        marks[-1] = 1
        self.keypoint_of.copy_(marks.argmax(dim=0))
        self.centres[: len(chosen)] = blobs.centres[chosen].to(self.centres.device)
        return len(chosen)


def _candidate_balls(colors: Tensor, pixels: Tensor) -> Tensor:
    """Centre balls of each radius on the commonest of the (color, 3) colours in each cell of 2 x 2 x 2 levels."""
    commonest_first = colors[pixels.argsort(descending=True, stable=True)]
    cells, cell_of_color = (commonest_first // 2).unique(dim=0, return_inverse=True)
    ranks = torch.arange(len(colors))
    firsts = ranks.new_zeros(len(cells)).scatter_reduce(0, cell_of_color, ranks, "amin", include_self=False)
    centres = commonest_first[firsts.sort().values[:_CANDIDATES]]
    return torch.cat([nn.functional.pad(centres, (0, 1), value=radius) for radius in _RADII])


def _sums_in_balls(balls: Tensor, colors: Tensor, values: Tensor) -> Tensor:
    """Sum the (color, ...) `values` over each of the (ball, 4) balls. A real camera has some 100,000 colours."""
    sums = values.new_zeros(len(balls), *values.shape[1:])
    groups, group_of_ball = torch.cat([balls[:, :3] // _GROUP_LEVELS, balls[:, 3:]], 1).unique(
        dim=0, return_inverse=True
    )
    for number, radius in enumerate(groups[:, 3]):
        in_group = group_of_ball == number
        lowest, highest = balls[in_group, :3].aminmax(dim=0)
        is_near = ((colors > lowest - radius) & (colors < highest + radius)).all(dim=1)
        # In float64, so that balls with the same members tie, whatever their groups.
        members = _members(balls[in_group], colors[is_near]).double()
        sums[in_group] = torch.tensordot(members, values[is_near].double(), dims=1).float()
    return sums


class _ColorsAndShapes(nn.Module):
    def __init__(self, colors: ColorKeypoints, shapes: nn.Module, dropout: float) -> None:
        super().__init__()
        self.colors = colors
        self.shapes = shapes
        self._dropout = dropout

    def forward(self, images: Tensor) -> Tensor:
        # A batch is in random order, so hiding its last images is dropout, and saves their cost.
        hidden = int(self._dropout * len(images)) if self.training else 0
        learnt = self.shapes(center_pixels(images[: len(images) - hidden] if hidden else images))
        learnt = nn.functional.pad(learnt, (0, 0, 0, hidden))
        return torch.cat([self.colors(images), learnt], dim=-1)


class ColorKeypointEncoder(ImageEncoder):
    """For each camera, `ColorKeypoints` beside a small CNN, which learns what colour does not show.

    Args:
        colors: The most keypoints that follow a colour.
        widths: The CNN's, as in `ConvEncoder`.
        keypoints: How many the CNN finds.
        dropout: The share of training images whose learnt keypoints are hidden, so that the colours are used.
    """

    default_crop = 1.0  # A random shift would blur the places that the keypoints measure.
    setting_limits = (("colors", 255),)

    def __init__(
        self, spec: Spec, vector_size: int, colors: int, widths: Sequence[int], keypoints: int, dropout: float
    ) -> None:
        require_count("backbone.colors", colors)
        require_widths("backbone.widths", widths, least=3)
        require_count("backbone.keypoints", keypoints)
        if not 0 <= dropout < 1:
            raise PfpError(f"backbone.dropout must be from 0 to below 1, but is {dropout}.")

        def make_net(shape: tuple[int, ...]) -> nn.Module:
            shapes = small_cnn(shape, widths, "keypoints", 2 * keypoints)
            return _ColorsAndShapes(ColorKeypoints(shape[1], shape[2], colors), shapes, dropout)

        super().__init__(spec, vector_size, make_net, _FEATURES * colors + 2 * keypoints, shared=False)

    def _normalize(self, images: Tensor) -> Tensor:
        return images

    def fit(self, samples: Iterable[Mapping[str, Tensor]]) -> None:
        cameras: list[list[Tensor]] = [[] for _ in self.nets]
        for sensors in samples:
            newest = [frames for key in self._keys for frames in sensors[key][:, -1].unbind(dim=1)]
            for kept, frames in zip(cameras, newest, strict=True):
                kept.append(frames[::7].clone())  # So as not to hold them all.
        counts = []
        for net, kept in zip(self.nets, cameras, strict=True):
            frames = torch.cat(kept)
            assert isinstance(net, _ColorsAndShapes)
            evenly_spaced = torch.linspace(0, len(frames) - 1, min(_FRAMES, len(frames))).long()
            counts.append(str(net.colors.fit(frames[evenly_spaced])))
        log.info("Moving blobs of colour to follow, by camera: %s.", ", ".join(counts))
