"""A backbone that convolves a pad of taxels, and leaves the cameras and the other vectors to one of pfp's."""

import torch
from einops import rearrange
from torch import nn

import pfp


@pfp.register("backbone", "tactile")
class TactileEncoder(pfp.Backbone):
    reads = ("vector", "image")

    def __init__(self, spec, vector_size, key, size, image_backbone):
        super().__init__()
        self.pad = next((vector for vector in spec.vectors if vector.key == key), None)
        if self.pad is None or len(self.pad.shape) not in (2, 3):
            raise pfp.PfpError(f"backbone.key={key} must name an observed array of taxels, of {list(spec.keys)}.")
        rows, columns, *axes = self.pad.shape
        self.convolution = nn.Conv2d(axes[0] if axes else 1, 8, kernel_size=3, padding=1)
        self.projection = nn.Linear(8 * rows * columns, size)
        self.cameras = image_backbone(spec, vector_size - len(self.pad.place))
        self.feature_size = self.cameras.feature_size + size

    def forward(self, vectors, sensors):
        taxels = self.array(vectors, self.pad)  # (b, t, rows, columns, ...), normalised.
        maps = self.convolution(rearrange(taxels, "b t h w ... -> (b t) (...) h w")).relu()
        touch = rearrange(self.projection(maps.flatten(1)), "(b t) d -> b t d", t=vectors.shape[1])
        others = torch.cat([vectors[..., : self.pad.place.start], vectors[..., self.pad.place.stop :]], dim=-1)
        return torch.cat([self.cameras(others, sensors), touch], dim=-1)

    def prepare(self):
        self.cameras.prepare()
