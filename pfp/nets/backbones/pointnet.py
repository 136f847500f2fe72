"""Cloud encoders that pass each point through an MLP and take the maximum over the points."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Observation, Spec
from pfp.nets.backbones.base import CloudEncoder, norm_layer, require_widths
from pfp.nets.labels import FeatureLabels, Labels, TensorLabels, numbered

_FEATURES_PER_OCTAVE = 6  # A sine and a cosine of x, y and z.
_FOVEA_GAIN = 2.0  # Gives those features about the spread of the coordinates.


class PointNet(nn.Module):
    """PointNet (Qi et al., 2017) without its input transform: an MLP on each point, a maximum, and then `head`.

    `head` starts empty, for the caller to fill. The MLP's last layer has no activation.

    Args:
        channels: The columns of a point: 3, or 6 with colour.
        widths: The output of each layer of the MLP.
        norm: What follows each of those layers: `none`, `layer` or `batch`.
        octaves: At how many doubling frequencies a point also gets the sines and cosines of its coordinates.
            Without them, a small network takes long to tell apart details that are far smaller than the scene.
        fovea: If above 0, a point also gets its offset from `agent`, shortened by its distance so that this radius
            is magnified. A grasp depends on the last centimetre, and the approach only on the direction.
    """

    rates: Tensor
    agent: Tensor

    def __init__(self, channels: int, widths: Sequence[int], norm: str, octaves: int = 0, fovea: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("rates", torch.pi / 2 * 2 ** torch.arange(octaves), persistent=False)
        self._fovea = fovea
        self.register_buffer("agent", torch.zeros(3), persistent=bool(fovea))
        input_size = channels + _FEATURES_PER_OCTAVE * octaves + (3 if fovea else 0)
        layers: list[nn.Module] = []
        for in_width, out_width in pairwise([input_size, *widths]):
            layers += [nn.Linear(in_width, out_width), norm_layer(norm, out_width), nn.ReLU(inplace=True)]
        self.each_point = nn.Sequential(*layers[:-1])
        self.head = nn.Sequential()
        self._features = widths[-1]
        self._is_normalized = norm != "none"

    def forward(self, clouds: Tensor) -> Tensor:
        """Encode (b, point, channels) clouds as (b, d) features."""
        if len(self.rates):
            phases = rearrange(clouds[..., :3, None] * self.rates, "b point xyz octave -> b point (xyz octave)")
            clouds = torch.cat([clouds, phases.sin(), phases.cos()], dim=-1)
        if self._fovea:
            offsets = clouds[..., :3] - self.agent
            softened_distances = (offsets.square().sum(dim=-1, keepdim=True) + self._fovea**2).sqrt()
            clouds = torch.cat([clouds, _FOVEA_GAIN * offsets / softened_distances], dim=-1)
        has_few_winners = not self._is_normalized and self._features < clouds.shape[1]
        if has_few_winners and self.training and clouds.device.type == "cpu":
            return self.head(self._maxima_from_winners(clouds))
        # `max` has a much cheaper backward pass than `amax`, which einops's `reduce` calls.
        return self.head(self._point_features(clouds).max(dim=1).values)

    def _point_features(self, clouds: Tensor) -> Tensor:
        features = self.each_point(rearrange(clouds, "b point c -> (b point) c"))
        return rearrange(features, "(b point) d -> b point d", point=clouds.shape[1])

    def _maxima_from_winners(self, clouds: Tensor) -> Tensor:
        """Find the point that gives each feature its maximum, and compute only that feature of it with a gradient.

        The gradient of all others is zero, and carrying those zeros back is about half of a CPU's work.
        """
        batch_size, points, _ = clouds.shape
        with torch.no_grad():  # Pooling finds them several times faster than `argmax`.
            features = rearrange(self._point_features(clouds), "b point d -> b d 1 point")
            _, winners = max_pool2d(features, (1, points), return_indices=True)
        rows = winners.flatten(1) + points * torch.arange(batch_size)[:, None]

        *hidden_layers, last_layer, _ = self.each_point
        hidden = rearrange(clouds, "b point c -> (b point) c").index_select(0, rows.flatten())
        for layer in hidden_layers:
            hidden = layer(hidden)
        hidden = rearrange(hidden, "(b d) width -> b d width", b=batch_size)
        return (hidden * last_layer.get_parameter("weight")).sum(dim=2) + last_layer.get_parameter("bias")


class PointNetEncoder(CloudEncoder):
    """PointFlowMatch's encoder: a `PointNet` for each cloud, whose head is a Mish MLP of the widths `head`."""

    def __init__(
        self,
        spec: Spec,
        vector_size: int,
        widths: Sequence[int],
        head: Sequence[int],
        norm: str,
        octaves: int,
        fovea: float = 0.0,
    ) -> None:
        if not 0 <= fovea < torch.inf:
            raise PfpError(f"backbone.fovea must be a number of at least 0, but is {fovea}.")
        require_widths("backbone.widths", widths)
        require_widths("backbone.head", head, least=0)
        require_count("backbone.octaves", octaves, minimum=0)
        head_widths = [widths[-1], *head]

        def make_net(cloud: Observation) -> nn.Module:
            net = PointNet(cloud.shape[1], widths, norm, octaves, fovea)
            for in_width, out_width in pairwise(head_widths):
                net.head.append(nn.Mish())
                net.head.append(nn.Linear(in_width, out_width))
            return net

        super().__init__(spec, vector_size, make_net, size=head_widths[-1])

    def locate_agent(self, places: Mapping[str, Tensor]) -> None:
        for key, net in zip(self._keys, self.nets, strict=True):
            net.get_buffer("agent").copy_(places[key])


class DP3Encoder(CloudEncoder):
    """3D Diffusion Policy's encoder (Ze et al., 2024): a `PointNet` with LayerNorm, and an MLP for the vectors.

    Args:
        widths: The output of each layer that is applied to a point.
        size: The number of features of one cloud.
        state_size: The number of features that the vectors become. With None, they pass as they are.
    """

    setting_limits = (("state_size", 16384),)

    def __init__(self, spec: Spec, vector_size: int, widths: Sequence[int], size: int, state_size: int | None) -> None:
        require_widths("backbone.widths", widths)
        require_count("backbone.size", size)
        if state_size is not None:
            require_count("backbone.state_size", state_size)

        def make_net(cloud: Observation) -> nn.Module:
            net = PointNet(cloud.shape[1], widths, "layer")
            # The paper has this ReLU before the maximum. After it, it gives the same and is cheaper.
            net.head.append(nn.ReLU())
            net.head.append(nn.Linear(widths[-1], size))
            net.head.append(nn.LayerNorm(size))
            return net

        super().__init__(spec, (state_size or vector_size) if vector_size else 0, make_net, size)
        self.state = nn.Sequential()
        if vector_size and state_size:
            self.state = nn.Sequential(nn.Linear(vector_size, state_size), nn.ReLU(), nn.Linear(state_size, state_size))

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        return super().forward(self.state(vectors), sensors)

    def label_tensors(self, labels: TensorLabels, vectors: Labels) -> FeatureLabels:
        if len(self.state):
            labels.depends_on(self.state, None)  # A model without vectors lacks it.
            labels.inputs(self.state[0], vectors)
            vectors = numbered("encoded vectors", len(self.state[-1].get_parameter("bias")))
        return super().label_tensors(labels, vectors)

    frame_wise_keys = CloudEncoder.frame_wise_keys  # This `forward` takes encoded clouds too.
