"""Image encoders that are trained with the policy."""

import contextlib
import io
import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate, pairwise

import torch
from einops import repeat
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.nets.backbones.base import Backbone, require_widths
from pfp.nets.pretrained import read_weights
from pfp.processing.images import IMAGENET_MEAN, IMAGENET_SPREAD

with contextlib.redirect_stdout(io.StringIO()):  # It asks for a file of macros that these classes do not read.
    from robomimic.models.base_nets import SpatialSoftmax
    from robomimic.models.obs_core import VisualCore


class ImageEncoder(Backbone):
    """A network from (N, *shape) to (N, `size`) for each camera, or one `shared` by all.

    With `stack_frames`, a camera's frames pass through it once, as channels, and each frame gets the same features.
    """

    reads = ("vector", "image")

    def __init__(
        self,
        spec: Spec,
        vector_size: int,
        make_net: Callable[[tuple[int, ...]], nn.Module],
        size: int,
        shared: bool,
        stack_frames: bool = False,
    ) -> None:
        super().__init__()
        images, channels = spec.of_kind("image"), 3 * (len(spec.obs_offsets) if stack_frames else 1)
        if not images:
            raise PfpError(f"This backbone needs images, and none of {list(spec.keys)} holds any. Set obs_mode=rgb.")
        shapes = [(channels, *image.shape[2:]) for image in images for _ in range(image.shape[0])]
        if shared and len(set(shapes)) > 1:
            raise PfpError(f"backbone.shared needs crops of one size, but they are {[shape[1:] for shape in shapes]}.")
        require_count("backbone.size", size)
        self._keys, self._stack_frames = [image.key for image in images], stack_frames
        self._first_cameras = dict(
            zip(self._keys, accumulate((image.shape[0] for image in images), initial=0), strict=False)
        )
        self.nets = nn.ModuleList(map(make_net, shapes[:1] if shared else shapes))
        self.feature_size = vector_size + len(shapes) * size

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([vectors, *(self.sensor_features(sensors, key) for key in self._keys)], dim=-1)

    def frame_wise_keys(self) -> Collection[str]:
        return () if self._stack_frames else self._keys

    def encode_sensor(self, key: str, values: Tensor) -> Tensor:
        features, frames = [], values.shape[1]
        for index, camera in enumerate(values.unbind(dim=2), self._first_cameras[key]):
            net = self.nets[index % len(self.nets)]
            if self._stack_frames:
                # Joined with the channels last in memory, which is how they arrive and how a CPU convolves fastest.
                stacked = torch.cat(camera.movedim(2, -1).unbind(dim=1), dim=-1).movedim(-1, 1)
                features.append(repeat(net(self._normalize(stacked)), "b d -> b t d", t=frames))
            else:
                features.append(net(self._normalize(camera.flatten(0, 1))).unflatten(0, (-1, frames)))
        return torch.cat(features, dim=-1)

    def _normalize(self, images: Tensor) -> Tensor:
        return (images - 0.5).mul_(4)


class _WithoutBrightness(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images - images[..., ::4, ::4].mean(dim=(1, 2, 3), keepdim=True)


class ConvEncoder(ImageEncoder):
    """For a CPU: 4 x 4 patches, a convolution that halves them, and more that do not.

    Its `size` features are the places of `keypoints`, which need few demonstrations. `linear` pooling, of maps that
    are halved once more, learns fine positions sooner.
    """

    def __init__(
        self,
        spec: Spec,
        vector_size: int,
        widths: Sequence[int],
        pooling: str,
        size: int,
        shared: bool,
        stack_frames: bool,
    ) -> None:
        require_widths("backbone.widths", widths, least=3)
        require_choice("backbone.pooling", pooling, ("keypoints", "linear"))
        require_count("backbone.size", size, minimum=2)
        strides = [2, *[1] * (len(widths) - 3), 2 if pooling == "linear" else 1]

        def make_net(shape: tuple[int, ...]) -> nn.Module:
            layers = nn.Sequential(nn.Conv2d(shape[0], widths[0], 4, stride=4), nn.ReLU(inplace=True))
            for (before, after), stride in zip(pairwise(widths), strides, strict=True):
                convolution = nn.Conv2d(before, after, 3, stride, padding=1)
                layers.extend(nn.Sequential(convolution, nn.GroupNorm(1, after), nn.ReLU(inplace=True)))
            layers.to(memory_format=torch.channels_last)
            maps = [widths[-1], *(math.ceil(side // 4 / math.prod(strides)) for side in shape[1:])]
            if pooling == "keypoints":
                return nn.Sequential(layers, SpatialSoftmax(maps, size // 2), nn.Flatten())
            head = nn.Flatten(), nn.Linear(math.prod(maps), size), nn.LayerNorm(size)
            return nn.Sequential(_WithoutBrightness(), layers, *head)

        super().__init__(
            spec, vector_size, make_net, size // 2 * 2 if pooling == "keypoints" else size, shared, stack_frames
        )


class ResNetEncoder(ImageEncoder):
    """robomimic's visual core: ResNet-18, spatial softmax and a linear layer.

    BatchNorm, which an average of weights would not fit, becomes GroupNorm, or is `frozen` at its pretrained values.
    `pretrained` names a Hugging Face repository, a folder or a safetensors file, with torchvision's key names.
    """

    def __init__(
        self, spec: Spec, vector_size: int, keypoints: int, size: int, shared: bool, norm: str, pretrained: str | None
    ) -> None:
        require_count("backbone.keypoints", keypoints)
        require_choice("backbone.norm", norm, ("group", "frozen"))
        if norm == "frozen" and pretrained is None:
            raise PfpError("backbone.norm=frozen keeps pretrained statistics, so it needs backbone.pretrained.")

        def make_net(shape: tuple[int, ...]) -> nn.Module:
            options = {"backbone_kwargs": {}, "pool_kwargs": {"num_kp": keypoints}, "feature_dimension": size}
            with warnings.catch_warnings(action="ignore"):  # It passes torchvision a deprecated argument.
                core = VisualCore(shape, "ResNet18Conv", "SpatialSoftmax", **options)
            for name, layer in list(core.backbone.named_modules()):
                if isinstance(layer, nn.BatchNorm2d):
                    width = layer.num_features
                    core.backbone.set_submodule(
                        name, nn.GroupNorm(width // 16, width) if norm == "group" else FrozenBatchNorm2d(width)
                    )
            del core.backbone, core.pool  # `nets` holds them too, and a bundle stores each tensor once.
            return core.nets

        super().__init__(spec, vector_size, make_net, size, shared)
        self._pretrained = pretrained

    def _normalize(self, images: Tensor) -> Tensor:
        mean, spread = (images.new_tensor(own)[:, None, None] for own in (IMAGENET_MEAN, IMAGENET_SPREAD))
        return (images - mean) / spread

    def prepare(self) -> None:
        if self._pretrained is None:
            return
        weights = read_weights(self._pretrained)
        stages = ["conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4"]
        for net in self.nets:
            trunk = net.get_submodule("0.nets")
            for name, tensor in trunk.state_dict().items():
                stage, _, rest = name.partition(".")
                source = weights.get(key := f"{stages[int(stage)]}.{rest}")
                if source is None or source.shape != tensor.shape:
                    raise PfpError(
                        f"{self._pretrained} is no ResNet-18: it lacks {key} of shape {tuple(tensor.shape)}."
                    )
                tensor.copy_(source)
