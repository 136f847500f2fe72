"""A vision transformer that is trained with the model."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import interpolate

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Observation, Spec
from pfp.nets.backbones import torchvision_vit
from pfp.nets.backbones.base import Backbone, count_cameras, required_images
from pfp.nets.blocks import MLP_EXPANSION, grid_positions, require_sizes
from pfp.nets.frozen_network import FrozenNetwork, identify
from pfp.nets.labels import FeatureLabels, Labels, TensorLabels, numbered
from pfp.processing.images import IMAGENET_MEAN, IMAGENET_SPREAD

_POSITIONS = "embeddings.position_embeddings"  # (1, 1 + patches, d), with the class token's first.
# The settings of transformers' config in which pretrained weights must match the network.
_MATCHED_SETTINGS = ("patch_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "model_type")


class ViTEncoder(Backbone):
    """One transformer for all cameras and frames.

    A frame is each camera's class token and patch tokens, then one token for any vectors.

    Args:
        family: Which architecture to build: transformers' `vit` or `dinov2`, or `torchvision`'s ViT.
        patch: The side of a patch, in pixels.
        width, layers, heads: The transformer's sizes.
        pretrained: A Hugging Face repository or a folder, with weights of this family and these sizes. For
            `torchvision`, one of its own names, such as `vit_b_32.IMAGENET1K_V1`.
    """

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
        super().__init__()
        require_choice("backbone.family", family, ("vit", "dinov2", "torchvision"))
        require_sizes("backbone", width, layers, heads)
        require_count("backbone.patch", patch)
        images = required_images(spec)
        crop_height, crop_width = _common_crop_size(images, patch)
        if family == "torchvision" and crop_height != crop_width:
            raise PfpError(
                f"backbone.family=torchvision needs square crops, but they are {crop_height} by {crop_width}. Set "
                "model.images.crop to a side in pixels."
            )
        self._is_torchvisions = family == "torchvision"
        self._keys = [image.key for image in images]
        self._pretrained = pretrained
        self.has_pretrained_weights = pretrained is not None

        # The position embeddings form a square. DINOv2 always resizes them to the crop, and ViT only if it is asked.
        image_size = max(crop_height, crop_width)
        self._grid_side = image_size // patch
        self._forward_options = {}
        if family == "vit" and crop_height != crop_width:
            self._forward_options["interpolate_pos_encoding"] = True
        self.net = _build_transformer(family, image_size, patch, width, layers, heads)
        self._initialize_positions(width)
        self.register_buffer("mean", _per_channel(IMAGENET_MEAN))
        self.register_buffer("spread", _per_channel(IMAGENET_SPREAD))

        tokens_per_image = 1 + (crop_height // patch) * (crop_width // patch)
        state_tokens = 1 if vector_size else 0
        self._tokens_per_image = tokens_per_image
        self.feature_size = width
        self.tokens = count_cameras(images) * tokens_per_image + state_tokens
        self.state = nn.Linear(vector_size, width) if vector_size else None

    @property
    def _positions_name(self) -> str:
        return torchvision_vit.POSITIONS if self._is_torchvisions else _POSITIONS

    def _initialize_positions(self, width: int) -> None:
        # transformers starts them so small that a network from scratch long cannot tell where a patch is.
        positions = grid_positions(self._grid_side, self._grid_side, width, base=self._grid_side)
        self.net.get_parameter(self._positions_name).data[0, 1:, : positions.shape[1]] = positions

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        tokens = [self.sensor_features(sensors, key) for key in self._keys]
        if self.state is not None:
            tokens.append(rearrange(self.state(vectors), "b t d -> b t 1 d"))
        return torch.cat(tokens, dim=2)

    def frame_wise_keys(self) -> Collection[str]:
        return self._keys

    def encode_sensor(self, key: str, frames: Tensor) -> Tensor:
        """Encode (b, t, cam, 3, h, w) images as (b, t, cam * token, d) tokens."""
        images = rearrange(frames, "b t cam c h w -> (b t cam) c h w")
        output = self.net((images - self.mean) / self.spread, **self._forward_options)
        tokens = output if self._is_torchvisions else output.last_hidden_state
        return rearrange(tokens, "(b t cam) token d -> b t (cam token) d", t=frames.shape[1], cam=frames.shape[2])

    def label_tensors(self, labels: TensorLabels, vectors: Labels) -> FeatureLabels:
        labels.belongs_to(self, type(self).__name__)
        labels.depends_on(self.net, self._grid_side, self._positions_name)
        labels.inputs(self.state, vectors)
        tokens = [token for camera in labels.cameras() for token in numbered(camera, self._tokens_per_image)]
        columns = numbered(type(self).__name__, self.feature_size)
        return FeatureLabels(columns, [*tokens, "vectors"] if vectors else tokens)

    def prepare(self) -> None:
        if self._pretrained is None:
            return
        if self._is_torchvisions:  # All its weights take ImageNet's statistics.
            self._load(torchvision_vit.read_weights(self._pretrained, self.net))
            return
        identity = identify(self._pretrained, None)
        self._require_same_sizes(identity["architecture"])
        self._load(FrozenNetwork(self._pretrained, identity, "patch", self.net.config.patch_size).weights())
        self.mean.copy_(_per_channel(identity["mean"]))
        self.spread.copy_(_per_channel(identity["spread"]))

    def _load(self, weights: Mapping[str, Tensor]) -> None:
        positions = _resize_positions(weights[self._positions_name], self._grid_side)
        self.net.load_state_dict({**weights, self._positions_name: positions})

    def _require_same_sizes(self, architecture: Mapping[str, Any]) -> None:
        mismatches = {}
        for key in _MATCHED_SETTINGS:
            if architecture.get(key) != getattr(self.net.config, key):
                mismatches[key] = architecture.get(key)
        if mismatches:
            raise PfpError(
                f"{self._pretrained} has {mismatches}. Set the backbone's family, patch, width, layers and heads."
            )


def _common_crop_size(images: Sequence[Observation], patch: int) -> tuple[int, int]:
    """Return the height and width that all crops share, and refuse crops that patches do not tile."""
    sizes = sorted({image.shape[2:] for image in images})
    height, width = sizes[0]
    if len(sizes) > 1 or height % patch or width % patch:
        raise PfpError(
            f"This backbone needs crops of one size whose sides are multiples of backbone.patch={patch}, but they "
            f"are {sizes}. Set model.images.size and model.images.crop."
        )
    return height, width


def _build_transformer(family: str, image_size: int, patch: int, width: int, layers: int, heads: int) -> Any:
    if family == "torchvision":
        return torchvision_vit.TorchvisionViT(image_size, patch, width, layers, heads)

    import transformers  # Slow to import, and only some backbones need it.

    settings: dict[str, Any] = {
        "image_size": image_size,
        "patch_size": patch,
        "hidden_size": width,
        "intermediate_size": MLP_EXPANSION * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
    }
    if family == "vit":
        return transformers.ViTModel(transformers.ViTConfig(**settings), add_pooling_layer=False)
    net: Any = transformers.Dinov2Model(transformers.Dinov2Config(**settings))
    net.embeddings.mask_token.requires_grad_(False)  # No patch is masked here, so it would get no gradient.
    return net


def _resize_positions(positions: Tensor, side: int) -> Tensor:
    """Resize (1, 1 + patches, d) position embeddings to those of a `side` x `side` grid of patches."""
    class_position = positions[:, :1]
    patch_positions = positions[:, 1:]
    grid = rearrange(patch_positions, "b (h w) d -> b d h w", h=math.isqrt(patch_positions.shape[1]))
    resized = interpolate(grid, (side, side), mode="bicubic")
    return torch.cat([class_position, rearrange(resized, "b d h w -> b (h w) d")], dim=1)


def _per_channel(numbers: Sequence[float]) -> Tensor:
    return rearrange(torch.tensor(numbers), "c -> c 1 1")
