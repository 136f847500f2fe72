"""What the backbones on a ResNet-18 share."""

import math
from collections.abc import Iterable, Sequence

from torch import Tensor, nn
from torch.nn.functional import batch_norm
from torchvision.ops import FrozenBatchNorm2d

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.nets.pretrained import read_weights

STEM_LAYERS = 4  # Before the first residual stage.
STAGE_CHANNELS = (64, 128, 256, 512)
_LAYER_NAMES = ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4")  # torchvision's
_STEM_STRIDE = 4
_CHANNELS_PER_GROUP = 16  # Of its GroupNorm, as in Diffusion Policy.


def check_settings(norm: str, pretrained: str | None, stages: int, frozen_stages: int) -> None:
    require_choice("backbone.norm", norm, ("group", "frozen"))
    if norm == "frozen" and pretrained is None:
        raise PfpError("backbone.norm=frozen keeps pretrained statistics, so it needs backbone.pretrained.")
    require_count("backbone.stages", stages)
    require_count("backbone.frozen_stages", frozen_stages, minimum=0)
    if stages > len(STAGE_CHANNELS):
        raise PfpError(f"backbone.stages is {stages}, but a ResNet-18 has {len(STAGE_CHANNELS)}.")
    if frozen_stages > stages:
        raise PfpError(f"backbone.frozen_stages={frozen_stages} is more than backbone.stages={stages}.")
    if frozen_stages and norm != "frozen":
        raise PfpError(
            f"backbone.frozen_stages={frozen_stages} keeps pretrained layers as they are, so it needs "
            "backbone.norm=frozen. To train them all, set backbone.frozen_stages=0."
        )


class _FrozenNorm(FrozenBatchNorm2d):
    """torchvision's takes two passes over the maps, and turns half precision into float32."""

    def forward(self, maps: Tensor) -> Tensor:
        return batch_norm(maps, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


def norm_layer(norm: str, channels: int) -> nn.Module:
    """Build what takes BatchNorm's place."""
    if norm == "group":
        return nn.GroupNorm(channels // _CHANNELS_PER_GROUP, channels)
    return _FrozenNorm(channels)


def pool_before_relu(trunk: nn.Module, relu: str, pool: str) -> None:
    """Swap the stem's layers of these names. Outputs and gradients stay, and the ReLU has a quarter of the work."""
    swapped = {relu: trunk.get_submodule(pool), pool: trunk.get_submodule(relu)}
    for name, layer in swapped.items():
        trunk.set_submodule(name, layer)


def map_size(image_size: Sequence[int], stages: int) -> tuple[int, int]:
    """Return the rows and columns of the last feature map, for images of this height and width."""
    stride = _STEM_STRIDE * 2 ** (stages - 1)
    height, width = image_size
    return math.ceil(height / stride), math.ceil(width / stride)


def load_pretrained(source: str, trunks: Iterable[nn.Module]) -> None:
    """Copy the weights at `source`, which have torchvision's names, into networks made of a ResNet's first layers."""
    weights = read_weights(source)
    for trunk in trunks:
        for layer_name, layer in zip(_LAYER_NAMES, trunk.children(), strict=False):
            for name, tensor in layer.state_dict(prefix=f"{layer_name}.").items():
                if name not in weights or weights[name].shape != tensor.shape:
                    raise PfpError(f"{source} is no ResNet-18: it lacks {name} of shape {tuple(tensor.shape)}.")
                tensor.copy_(weights[name])
