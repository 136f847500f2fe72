"""A vision transformer that is trained with the model."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.nets.backbones.base import Backbone
from pfp.nets.blocks import grid_positions, require_sizes
from pfp.nets.frozen import FrozenNetwork, identify
from pfp.processing.images import IMAGENET_MEAN, IMAGENET_SPREAD

_CLASSES = {"vit": "ViTModel", "dinov2": "Dinov2Model"}
_POSITIONS = "embeddings.position_embeddings"


class ViTEncoder(Backbone):
    """One network for all cameras and frames. A frame is each camera's class token and patch tokens, and then one
    token for the vectors if there are any. `pretrained` is a Hugging Face name or a folder, of these very sizes."""

    reads = ("vector", "image")
    has_class_token = True
    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        spec: Spec,
        vector_size: int,
        family: str,
        patch: int,
        width: int,
        layers: int,
        heads: int,
        pretrained: str | None,
    ) -> None:
        import transformers

        super().__init__()
        require_choice("backbone.family", family, _CLASSES)
        require_sizes("backbone", width, layers, heads)
        require_count("backbone.patch", patch)
        images = spec.of_kind("image")
        sizes = {image.shape[2:] for image in images}
        if not images:
            raise PfpError(f"This backbone needs images, and none of {list(spec.keys)} holds any. Set obs_mode=rgb.")
        if len(sizes) > 1 or any(side % patch for size in sizes for side in size):
            raise PfpError(
                f"This backbone needs crops of one size whose sides are multiples of backbone.patch={patch}, but they "
                f"are {sorted(sizes)}. Set model.images.size and model.images.crop."
            )
        self._keys, self._pretrained, size = [image.key for image in images], pretrained, sizes.pop()
        self._grid = [side // patch for side in size]
        self._sizes = {"patch_size": patch, "hidden_size": width, "num_hidden_layers": layers}
        self._sizes["num_attention_heads"] = heads
        kind = getattr(transformers, _CLASSES[family])
        config = kind.config_class(**self._sizes, intermediate_size=4 * width, image_size=max(size))
        self.net: Any = kind(config, add_pooling_layer=False) if family == "vit" else kind(config)
        self._options = {"interpolate_pos_encoding": True} if family == "vit" and size[0] != size[1] else {}
        # transformers starts the positions so small that a network from scratch long cannot tell where a patch is.
        side = max(self._grid)
        self.net.get_parameter(_POSITIONS).data[0, 1:, : width // 4 * 4] = grid_positions(side, side, width, base=side)
        if (unused := getattr(self.net.embeddings, "mask_token", None)) is not None:
            unused.requires_grad_(False)
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN)[:, None, None])
        self.register_buffer("spread", torch.tensor(IMAGENET_SPREAD)[:, None, None])
        self.feature_size = width
        self.tokens = sum(image.shape[0] for image in images) * (1 + math.prod(self._grid)) + bool(vector_size)
        self.state = nn.Linear(vector_size, width) if vector_size else None

    def prepare(self) -> None:
        if self._pretrained is None:
            return
        identity = identify(self._pretrained, None)
        wanted = {**self._sizes, "model_type": self.net.config.model_type}
        if wrong := {key: own for key in wanted if (own := identity["architecture"].get(key)) != wanted[key]}:
            raise PfpError(
                f"{self._pretrained} has {wrong}. Set the backbone's family, patch, width, layers and heads."
            )
        weights = FrozenNetwork(self._pretrained, identity, "patch", self._sizes["patch_size"]).weights()
        first, patches = weights[_POSITIONS][:, :1], weights[_POSITIONS][:, 1:]
        grid = patches.mT.unflatten(2, (math.isqrt(patches.shape[1]), -1))
        resized = interpolate(grid, (max(self._grid),) * 2, mode="bicubic").flatten(2).mT
        self.net.load_state_dict({**weights, _POSITIONS: torch.cat([first, resized], dim=1)})
        for name in ("mean", "spread"):
            self.get_buffer(name).copy_(torch.tensor(identity[name])[:, None, None])

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        """To (B, T, tokens, D)."""
        state = [self.state(vectors)[:, :, None]] if self.state else []
        return torch.cat([*(self.sensor_features(sensors, key) for key in self._keys), *state], dim=2)

    def frame_wise_keys(self) -> Collection[str]:
        return self._keys

    def encode_sensor(self, key: str, images: Tensor) -> Tensor:
        tokens = self.net((images.flatten(0, 2) - self.mean) / self.spread, **self._options).last_hidden_state
        return tokens.unflatten(0, images.shape[:3]).flatten(2, 3)
