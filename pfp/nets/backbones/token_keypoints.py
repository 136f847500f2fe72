"""Places in an image, read from a frozen network's patch tokens."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Spec
from pfp.nets.backbones.base import count_cameras, required_images
from pfp.nets.backbones.frozen import FrozenEncoder
from pfp.nets.dropout import Dropout
from pfp.nets.labels import FeatureLabels, Labels, TensorLabels, numbered

_IMAGE_SIDE = 4.0  # In the keypoints' units, so that a place drawn evenly has a spread near 1, as the vectors do.


class TokenKeypoints(nn.Module):
    """A spatial softmax (Levine et al., 2016) over patches, each of which also says where in it the point lies.

    One small network reads every token, so what it learns of an object in one place holds in all. A head that reads the
    tokens by their positions must learn each place apart, from the few demonstrations that pass there.

    Args:
        side: Patches in a row of the image, and in a column.
    """

    centres: Tensor  # (token, 2), x to the right and y down.

    def __init__(self, side: int, token_size: int, width: int, keypoints: int) -> None:
        super().__init__()
        self._patch_side = _IMAGE_SIDE / side
        self.read = nn.Sequential(
            nn.Linear(token_size, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 3 * keypoints)
        )
        steps = (torch.arange(side) + 0.5 - side / 2) * self._patch_side
        self.register_buffer("centres", torch.cartesian_prod(steps, steps).flip(1), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (n, token, d) to (n, keypoint, 2) places, from -2 to 2 across the image."""
        outputs = rearrange(self.read(tokens).float(), "n token (keypoint part) -> n keypoint part token", part=3)
        weights = outputs[:, :, :1].softmax(dim=-1)
        places = self.centres.T + self._patch_side * outputs[:, :, 1:]
        return (weights * places).sum(dim=-1)


class FrozenKeypointEncoder(FrozenEncoder):
    """A frame's features are its vectors, then the keypoints that a trained read-out finds in each camera's tokens.

    Args:
        keypoints: In each camera.
        width: Of the read-out's hidden layers.
        dropout: The share of a frame's features that training hides, in all of its tokens alike.
        noise: The standard deviation that training adds to the keypoints, as a share of the image's side. Without it
            and the dropout, their last digits come to tell the demonstrations apart.
        frozen: `FrozenEncoder`'s settings.
    """

    def __init__(
        self, spec: Spec, vector_size: int, keypoints: int, width: int, dropout: float, noise: float, **frozen: Any
    ) -> None:
        super().__init__(spec, 0, **frozen)
        require_count("backbone.keypoints", keypoints)
        require_count("backbone.width", width)
        for name, share in {"dropout": dropout, "noise": noise}.items():
            if not (isinstance(share, int | float) and 0 <= share < 1):
                raise PfpError(f"backbone.{name} must be from 0 to below 1, but is {share!r}.")
        self.dropout = Dropout(dropout)
        self._noise = noise * _IMAGE_SIDE
        patches, _ = self.network.shape
        if patches == 1:
            raise PfpError(
                "Keypoints need several patches of each image. Set backbone.tokens=patch, and leave more than one with "
                "backbone.resolution and backbone.grid."
            )
        self._cameras = count_cameras(required_images(spec))
        self.read_outs = nn.ModuleList(
            TokenKeypoints(math.isqrt(patches), self.feature_size, width, keypoints) for _ in range(self._cameras)
        )
        self._keypoints = keypoints
        self.tokens = None
        self.feature_size = vector_size + self._cameras * keypoints * 2

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        tokens = rearrange(
            super().forward(vectors, sensors), "b t (cam token) d -> cam (b t) token d", cam=self._cameras
        )
        if self.training:
            tokens = tokens * self.dropout(torch.ones_like(tokens[:, :, :1]))
        places = [read_out(camera_tokens) for read_out, camera_tokens in zip(self.read_outs, tokens, strict=True)]
        features = rearrange(places, "cam (b t) keypoint xy -> b t (cam keypoint xy)", t=vectors.shape[1])
        if self.training and self._noise:
            features = features + self._noise * torch.randn_like(features)
        return torch.cat([vectors, features], dim=-1)

    def label_tensors(self, labels: TensorLabels, vectors: Labels) -> FeatureLabels:
        super().label_tensors(labels, ())
        columns = list(vectors)
        for (camera, _), read_out in zip(labels.cameras(), self.read_outs, strict=True):
            labels.belongs_to(read_out, (type(self).__name__, camera))
            columns += numbered((type(self).__name__, camera), 2 * self._keypoints)
        return FeatureLabels(columns)
