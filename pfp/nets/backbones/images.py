"""Convolutional image encoders that are trained with the policy."""

import contextlib
import io
import math
import warnings
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import pairwise

import torch
from einops import rearrange, reduce, repeat
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.nets.backbones import resnet
from pfp.nets.backbones.base import Backbone, label_image_size, require_widths, required_images
from pfp.nets.labels import FeatureLabels, Labels, TensorLabels, numbered
from pfp.processing.images import IMAGENET_MEAN, IMAGENET_SPREAD, standardize

with contextlib.redirect_stdout(io.StringIO()):  # robomimic asks for a file of macros that these classes do not read.
    from robomimic.models.base_nets import SpatialSoftmax
    from robomimic.models.obs_core import VisualCore

_PATCH_SIDE = 4  # Of the small network's first convolution, in pixels.


class ImageEncoder(Backbone):
    """A network for each camera. A frame's features are its vectors, followed by each camera's features.

    Args:
        make_net: Builds a network for images of shape (c, h, w), which maps (b, c, h, w) to (b, size).
        size: The number of features of one camera.
        shared: Whether all cameras use one network.
        stack_frames: Whether a camera's frames pass through its network together, as channels. Every frame then
            gets the same features.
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
        images = required_images(spec)
        self._keys = [image.key for image in images]
        self._stack_frames = stack_frames

        channels = 3 * len(spec.obs_offsets) if stack_frames else 3
        camera_shapes: list[tuple[int, ...]] = []
        self._first_camera_of: dict[str, int] = {}
        for image in images:
            cameras, _, height, width = image.shape
            self._first_camera_of[image.key] = len(camera_shapes)
            camera_shapes += [(channels, height, width)] * cameras
        if shared and len(set(camera_shapes)) > 1:
            crops = [shape[1:] for shape in camera_shapes]
            raise PfpError(f"backbone.shared needs crops of one size, but they are {crops}.")
        require_count("backbone.size", size)

        net_shapes = camera_shapes[:1] if shared else camera_shapes
        self.nets = nn.ModuleList(make_net(shape) for shape in net_shapes)
        self._size = size
        self._is_shared = shared
        self.feature_size = vector_size + len(camera_shapes) * size

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        image_features = [self.sensor_features(sensors, key) for key in self._keys]
        return torch.cat([vectors, *image_features], dim=-1)

    def frame_wise_keys(self) -> Collection[str]:
        return () if self._stack_frames else self._keys

    def encode_sensor(self, key: str, frames: Tensor) -> Tensor:
        """Encode (b, t, cam, 3, h, w) images as (b, t, cam * size) features."""
        encode = self._encode_stacked if self._stack_frames else self._encode_each_frame
        features = []
        for camera, camera_frames in enumerate(frames.unbind(dim=2), start=self._first_camera_of[key]):
            net = self.nets[camera % len(self.nets)]  # A shared network is the only one.
            features.append(encode(net, camera_frames))
        return torch.cat(features, dim=-1)

    def label_tensors(self, labels: TensorLabels, vectors: Labels) -> FeatureLabels:
        columns = list(vectors)
        for index, (camera, size) in enumerate(labels.cameras()):
            net = self.nets[index % len(self.nets)]
            owner = (type(self).__name__, "shared" if self._is_shared else camera)
            labels.belongs_to(net, owner)
            columns += numbered((owner, camera, label_image_size(labels, net, size)), self._size)
        return FeatureLabels(columns)

    def _encode_each_frame(self, net: nn.Module, frames: Tensor) -> Tensor:
        images = rearrange(frames, "b t c h w -> (b t) c h w")
        return rearrange(net(self._normalize(images)), "(b t) d -> b t d", t=frames.shape[1])

    def _encode_stacked(self, net: nn.Module, frames: Tensor) -> Tensor:
        # The channels stay last in memory, which is how they arrive and how a CPU convolves fastest.
        each_frame = rearrange(frames, "b t c h w -> t b h w c").unbind()
        stacked = rearrange(torch.cat(each_frame, dim=-1), "b h w c -> b c h w")
        return repeat(net(self._normalize(stacked)), "b d -> b t d", t=frames.shape[1])

    def _normalize(self, images: Tensor) -> Tensor:
        return center_pixels(images)


def center_pixels(images: Tensor) -> Tensor:
    """Map pixels from [0, 1] onto [-2, 2]."""
    return (images - 0.5).mul_(4)


class ConvEncoder(ImageEncoder):
    """A small network for a CPU: 4 x 4 patches, a convolution that halves their grid, and more that keep it.

    Args:
        widths: The channels of the patches, and then of each convolution.
        pooling: How the last feature maps become `size` features. `keypoints` takes the x and y of keypoints, which
            needs few demonstrations. `linear` halves the maps once more and projects them, which learns fine
            positions sooner.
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
        if pooling == "keypoints":
            size -= size % 2  # A keypoint has two coordinates.
        make_net = partial(small_cnn, widths=widths, pooling=pooling, size=size)
        super().__init__(spec, vector_size, make_net, size, shared, stack_frames)


class _SubtractBrightness(nn.Module):
    """A layer that subtracts each image's mean, which it estimates from one pixel of each patch."""

    def forward(self, images: Tensor) -> Tensor:
        sampled_pixels = images[..., ::_PATCH_SIDE, ::_PATCH_SIDE]
        return images - reduce(sampled_pixels, "b c h w -> b 1 1 1", "mean")


class _ProjectedMaps(nn.Sequential):
    """A network that ends in a projection of all the cells of its feature maps, and a norm."""

    @property
    def layers_on_cells(self) -> list[nn.Module]:
        return list(self)[-2:]


def small_cnn(image_shape: tuple[int, ...], widths: Sequence[int], pooling: str, size: int) -> nn.Module:
    """Build one of `ConvEncoder`'s networks."""
    channels, height, width = image_shape
    strides = [1] * (len(widths) - 1)
    strides[0] = 2
    if pooling == "linear":
        strides[-1] = 2

    trunk = nn.Sequential(nn.Conv2d(channels, widths[0], _PATCH_SIDE, stride=_PATCH_SIDE), nn.ReLU(inplace=True))
    for (in_channels, out_channels), stride in zip(pairwise(widths), strides, strict=True):
        trunk.append(nn.Conv2d(in_channels, out_channels, 3, stride, padding=1))
        trunk.append(nn.GroupNorm(1, out_channels))
        trunk.append(nn.ReLU(inplace=True))
    trunk.to(memory_format=torch.channels_last)

    map_sides = [math.ceil(side // _PATCH_SIDE / math.prod(strides)) for side in (height, width)]
    map_shape = [widths[-1], *map_sides]
    if pooling == "keypoints":
        return nn.Sequential(trunk, SpatialSoftmax(map_shape, num_kp=size // 2), nn.Flatten())
    projection = nn.Linear(math.prod(map_shape), size)
    return _ProjectedMaps(_SubtractBrightness(), trunk, nn.Flatten(), projection, nn.LayerNorm(size))


class ResNetEncoder(ImageEncoder):
    """robomimic's visual core: ResNet-18, spatial softmax and a linear layer.

    Args:
        keypoints: How many the spatial softmax finds. With None, each feature map is averaged instead.
        size: The outputs of the linear layer. With None there is no such layer.
        norm: What replaces BatchNorm, whose running statistics would not fit an average of weights. `group` is
            GroupNorm, and `frozen` keeps the pretrained statistics.
        pretrained: A Hugging Face repository, a folder or a safetensors file, with torchvision's tensor names.
        stages: How many of the four residual stages are kept. Each one less doubles the resolution of the maps in
            which the keypoints are found.
        frozen_stages: How many of those, with the stem before them, keep their pretrained weights.
        pixel_scaling: `imagenet` standardises by ImageNet's statistics, and `min_max` maps the pixels onto -1 to 1.
        relu: Whether a ReLU follows, as in robomimic's observation encoder.
    """

    def __init__(
        self,
        spec: Spec,
        vector_size: int,
        keypoints: int | None,
        size: int | None,
        shared: bool,
        norm: str,
        pretrained: str | None,
        stages: int = 4,
        frozen_stages: int = 0,
        pixel_scaling: str = "imagenet",
        relu: bool = False,
    ) -> None:
        if keypoints is not None:
            require_count("backbone.keypoints", keypoints)
        require_choice("backbone.pixel_scaling", pixel_scaling, ("imagenet", "min_max"))
        resnet.check_settings(norm, pretrained, stages, frozen_stages)
        pooled_size = 2 * keypoints if keypoints else resnet.STAGE_CHANNELS[stages - 1]
        make_net = partial(_visual_core, keypoints=keypoints, size=size, norm=norm, stages=stages, relu=relu)
        super().__init__(spec, vector_size, make_net, pooled_size if size is None else size, shared)
        self._pixel_scaling = pixel_scaling
        if frozen_stages:
            for net in self.nets:
                for layer in list(net.get_submodule("0.nets").children())[: resnet.STEM_LAYERS + frozen_stages]:
                    layer.requires_grad_(False)
        self._pretrained = pretrained
        self.has_pretrained_weights = pretrained is not None

    def _normalize(self, images: Tensor) -> Tensor:
        if self._pixel_scaling == "min_max":
            return 2 * images - 1
        return standardize(images, IMAGENET_MEAN, IMAGENET_SPREAD)

    def prepare(self) -> None:
        if self._pretrained is not None:
            resnet.load_pretrained(self._pretrained, [net.get_submodule("0.nets") for net in self.nets])


def _visual_core(
    image_shape: tuple[int, ...], keypoints: int | None, size: int | None, norm: str, stages: int, relu: bool
) -> nn.Module:
    """Build one of `ResNetEncoder`'s networks."""
    with warnings.catch_warnings(action="ignore"):  # robomimic passes torchvision a deprecated argument.
        core = VisualCore(
            image_shape,
            backbone_class="ResNet18Conv",
            pool_class="SpatialSoftmax",
            backbone_kwargs={},
            pool_kwargs={"num_kp": keypoints or 1},
            feature_dimension=size if keypoints else None,
        )
    for name, layer in list(core.backbone.named_modules()):
        if isinstance(layer, nn.BatchNorm2d):
            core.backbone.set_submodule(name, resnet.norm_layer(norm, layer.num_features))
    resnet.pool_before_relu(core.backbone.nets, "2", "3")
    channels = resnet.STAGE_CHANNELS[stages - 1]
    if stages < len(resnet.STAGE_CHANNELS):
        # Without robomimic's wrapper, which insists on the fourth stage's shape, but under the same names.
        core.nets[0] = nn.Sequential(OrderedDict(nets=core.backbone.nets[: resnet.STEM_LAYERS + stages]))
        core.nets[1] = SpatialSoftmax([channels, *resnet.map_size(image_shape[1:], stages)], num_kp=keypoints)
    if keypoints is None:
        core.nets[1] = nn.AdaptiveAvgPool2d(1)
        core.nets.extend([nn.Linear(channels, size)] if size else [])
    if relu:
        core.nets.append(nn.ReLU())
    # The core lists each layer under two names, and a bundle stores each tensor once.
    return core.nets
