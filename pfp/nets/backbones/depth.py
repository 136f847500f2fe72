"""A small convolutional encoder for depth images."""

from collections.abc import Sequence

from torch import nn

from pfp.core.errors import require_choice, require_count
from pfp.core.spec import Observation, Spec
from pfp.nets.backbones.base import SensorEncoder, require_widths
from pfp.nets.backbones.images import small_cnn


class DepthEncoder(SensorEncoder):
    """`ConvEncoder`'s network for each depth image, on its depths and its mask. The settings are that class's."""

    reads = ("vector", "depth")

    def __init__(self, spec: Spec, vector_size: int, widths: Sequence[int], pooling: str, size: int) -> None:
        require_widths("backbone.widths", widths, least=3)
        require_choice("backbone.pooling", pooling, ("keypoints", "linear"))
        require_count("backbone.size", size, minimum=2)
        if pooling == "keypoints":
            size -= size % 2

        def make_net(depth: Observation) -> nn.Module:
            return small_cnn(depth.shape, widths, pooling, size)

        super().__init__(spec, vector_size, make_net, size)
