"""torchvision's vision transformer, whose ImageNet weights transformers cannot read."""

from collections.abc import Mapping
from pickle import UnpicklingError

import torch
from einops import rearrange, repeat
from torch import Tensor, nn
from torchvision.models import VisionTransformer, get_model, get_model_weights, list_models

from pfp.core.errors import PfpError, require_choice
from pfp.nets.blocks import MLP_EXPANSION

POSITIONS = "encoder.pos_embedding"  # (1, 1 + patches, d), with the class token's first.


class TorchvisionViT(VisionTransformer):
    """It has no classifier, and gives all its tokens."""

    def __init__(self, image_size: int, patch: int, width: int, layers: int, heads: int) -> None:
        super().__init__(image_size, patch, layers, heads, width, MLP_EXPANSION * width)
        self.heads = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        """Encode standardised (b, 3, size, size) images as (b, 1 + patches, width), with the class token first."""
        patches = rearrange(self.conv_proj(images), "b d h w -> b (h w) d")
        class_tokens = repeat(self.class_token, "1 1 d -> b 1 d", b=images.shape[0])
        return self.encoder(torch.cat([class_tokens, patches], dim=1))


def read_weights(name: str, net: VisionTransformer) -> Mapping[str, Tensor]:
    """Fetch the tensors for `net` that torchvision publishes as `name`, such as `vit_b_32.IMAGENET1K_V1`."""
    published = {
        f"{model}.{weights.name}": weights
        for model in list_models(include="vit_*")
        for weights in get_model_weights(model)
    }
    require_choice("With backbone.family=torchvision, backbone.pretrained", name, published)
    with torch.device("meta"):
        classifier = get_model(name.partition(".")[0], image_size=published[name].meta["min_size"][0])
    sizes = _sizes_of(classifier)
    if sizes != _sizes_of(net):
        raise PfpError(f"{name} needs {' '.join(f'backbone.{key}={size}' for key, size in sizes.items())}.")

    try:
        # The file is a pickle. `weights_only` lets it build nothing but tensors.
        tensors = published[name].get_state_dict(check_hash=True, weights_only=True, map_location="cpu")
        classifier.load_state_dict(tensors, assign=True)  # This checks them, and gives them today's names.
    except (OSError, RuntimeError, EOFError, UnpicklingError) as error:
        cause = error if isinstance(error, OSError) else "the file is damaged, or is another one"
        raise PfpError(
            f"Cannot get torchvision's {name} ({cause}). Put a copy of {published[name].url} in "
            f"{torch.hub.get_dir()}/checkpoints, or set backbone.pretrained=null."
        ) from error
    return {key: tensor for key, tensor in classifier.state_dict().items() if not key.startswith("heads.")}


def _sizes_of(net: VisionTransformer) -> dict[str, int]:
    layers = net.encoder.layers
    return {"patch": net.patch_size, "width": net.hidden_dim, "layers": len(layers), "heads": layers[0].num_heads}
