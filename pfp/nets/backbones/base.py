"""The base class of backbones, and the parts that several of them share."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from robomimic.utils.tensor_utils import time_distributed
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Observation, Spec
from pfp.data.kinds import KINDS
from pfp.data.sampling.windows import ENCODED_PREFIX
from pfp.nets.batch_norm import BatchNorm
from pfp.nets.labels import FeatureLabels, Labels, TensorLabels, is_described_by, numbered

_NORMS: dict[str, Callable[[int], nn.Module]] = {"none": nn.Identity, "layer": nn.LayerNorm, "batch": BatchNorm}


class Backbone(nn.Module):
    """An encoder of observations.

    A subclass's constructor takes `spec`, `vector_size` (the columns of all vector observations together) and its
    settings. In that spec, an image has the shape in which it arrives here, (cam, 3, h, w), and so has a
    depth image, (2, h, w).

    Attributes:
        reads: The kinds of observation that it takes, of `vector`, `image`, `depth` and `cloud`.
        feature_size: The size d of a frame's features, or of each of its tokens.
        tokens: How many tokens a frame becomes, or None if it becomes one vector.
        grids: The rows and columns of each camera's feature map, if the first tokens are its cells.
        has_class_token: Whether a class token comes before each camera's patch tokens.
        reads_clips: Whether a frame's features depend on earlier frames. They never depend on later ones.
        caches_features: Whether training reads the images' tokens from the cache, in place of the images.
        has_pretrained_weights: Whether `prepare` loads any weights.
        default_crop: What `model.images.crop=null` stands for with it, if not the usual share.
        identify: If set, it maps the settings `source` and `revision` to the `identity` that the constructor takes.
            That holds the exact `revision`, and the `sha256` of the weights.
    """

    reads: ClassVar[tuple[str, ...]] = ("vector",)
    feature_size: int
    tokens: int | None = None
    grids: tuple[tuple[int, int], ...] = ()
    has_class_token: bool = False
    reads_clips: bool = False
    caches_features: bool = False
    has_pretrained_weights: bool = False
    default_crop: ClassVar[float | None] = None
    identify: ClassVar[Callable[..., dict[str, Any]] | None] = None

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        """Encode a window of frames.

        Args:
            vectors: (b, t, vector_size), normalised.
            sensors: By key, normalised clouds (b, t, point, 3 or 6), images (b, t, cam, 3, h, w) from 0 to 1, and
                depth images (b, t, 2, h, w): the normalised depth, and 1 where there is a reading.

        Returns:
            Features (b, t, d), or (b, t, token, d) if `tokens` is set.
        """
        raise NotImplementedError

    @staticmethod
    def array(vectors: Tensor, observation: Observation) -> Tensor:
        """Take one of the spec's vectors out of `forward`'s, in its own shape: (b, t, 16, 3) for 16 taxels.

        A state with a layout comes flat, in the form in which the network reads its rotations.
        """
        assert observation.place is not None, "Take the observation from the spec that the constructor was given."
        numbers = vectors[..., observation.place.start : observation.place.stop]
        is_reshaped = len(observation.shape) > 1
        return numbers.reshape(*numbers.shape[:-1], *observation.shape) if is_reshaped else numbers

    def frame_wise_keys(self) -> Collection[str]:
        """List the sensors whose frames are encoded one by one, so that a controller may keep their features."""
        return ()

    def encode_sensor(self, key: str, frames: Tensor) -> Tensor:
        """Encode one of the sensors that `forward` takes, from (b, t, ...) frames to (b, t, ...) features."""
        raise NotImplementedError

    def sensor_features(self, sensors: Mapping[str, Tensor], key: str) -> Tensor:
        """Return a sensor's features, and encode it only if the cache or a controller has not supplied them."""
        if ENCODED_PREFIX + key in sensors:
            return sensors[ENCODED_PREFIX + key]
        return self.encode_sensor(key, sensors[key])

    def prepare(self) -> None:
        """Load any pretrained weights. Only a new run calls this, so a bundle loads without their source."""

    def fit(self, samples: Iterable[Mapping[str, Tensor]]) -> None:
        """Take any statistics of the training data, after `prepare`. Each of `samples` is `forward`'s `sensors`."""

    def locate_agent(self, places: Mapping[str, Tensor]) -> None:
        """Take the agent's (3,) place in each normalised cloud. It is called before `fit`, if clouds are relative."""

    def label_tensors(self, labels: TensorLabels, vectors: Labels) -> FeatureLabels:
        """Say what its tensors stand for, given the labels of `forward`'s vectors, and return those of its features.

        Without knowing how it reads the sensors, all of it is new once one of them changes.
        """
        labels.depends_on(self, labels.all_sensors)
        inputs = (type(self).__name__, labels.all_sensors, hash(tuple(vectors)))
        columns = numbered(inputs, self.feature_size)
        return FeatureLabels(columns, numbered(inputs, self.tokens)) if self.tokens else FeatureLabels(columns)

    def require_readable(self, spec: Spec) -> None:
        """Refuse a spec with a kind of observation that this backbone does not take."""
        for observation in spec.observations:
            if observation.kind not in self.reads:
                raise PfpError(
                    f"This backbone cannot read the {observation.kind} {observation.key!r}. "
                    "Change backbone or obs_mode."
                )


class StateEncoder(Backbone):
    """A backbone that passes the vectors on as they are."""

    def __init__(self, spec: Spec, vector_size: int) -> None:
        super().__init__()
        self.feature_size = vector_size

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        return vectors

    def label_tensors(self, labels: TensorLabels, vectors: Labels) -> FeatureLabels:
        return FeatureLabels(vectors)


class SensorEncoder(Backbone):
    """A network for each sensor that it `reads`. A frame's features are its vectors, then each network's output.

    Args:
        make_net: Builds a sensor's network, which maps (b, ...) frames to (b, size).
        size: The number of features of one sensor.
    """

    def __init__(self, spec: Spec, vector_size: int, make_net: Callable[[Observation], nn.Module], size: int) -> None:
        super().__init__()
        sensors = [sensor for sensor in spec.sensors if sensor.kind in self.reads]
        if not sensors:
            raise PfpError(f"This backbone needs {KINDS[self.reads[-1]].noun}, and none of {list(spec.keys)} is one.")
        self._keys = [sensor.key for sensor in sensors]
        self.nets = nn.ModuleList(make_net(sensor) for sensor in sensors)
        self._size = size
        self.feature_size = vector_size + len(sensors) * size

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        features = [self.sensor_features(sensors, key) for key in self._keys]
        return torch.cat([vectors, *features], dim=-1)

    def frame_wise_keys(self) -> Collection[str]:
        return self._keys

    def encode_sensor(self, key: str, frames: Tensor) -> Tensor:
        net = self.nets[self._keys.index(key)]
        return time_distributed(frames, net)

    def label_tensors(self, labels: TensorLabels, vectors: Labels) -> FeatureLabels:
        columns = list(vectors)
        sensors = [sensor for sensor in labels.spec.sensors if sensor.key in self._keys]
        for sensor, net in zip(sensors, self.nets, strict=True):
            owner = (type(self).__name__, labels.sensor(sensor))
            labels.belongs_to(net, owner)
            columns += numbered((owner, label_image_size(labels, net, sensor.shape[1:])), self._size)
        return FeatureLabels(columns)


class CloudEncoder(SensorEncoder):
    """The base of encoders of point clouds, whose networks take (b, point, 3 or 6)."""

    reads = ("vector", "cloud")


def labels_of(backbone: Backbone, labels: TensorLabels, vectors: Labels) -> FeatureLabels:
    """Call its `label_tensors`, unless a subclass has since changed what `forward` returns."""
    if is_described_by(backbone, "label_tensors", "forward"):
        return backbone.label_tensors(labels, vectors)
    return Backbone.label_tensors(backbone, labels, vectors)


def label_image_size(labels: TensorLabels, net: nn.Module, size: tuple[int, ...]) -> tuple[int, ...] | None:
    """Tie to the images' `size` those tensors of a sensor's network that have an entry for each cell of a map.

    Return that size if the network's features then mean something else at another. Keypoints do not.
    """
    for layer in net.modules():
        if hasattr(layer, "pos_x"):  # A spatial softmax.
            labels.depends_on(layer, size, "pos_x", "pos_y")
    head = getattr(net, "layers_on_cells", ())
    for layer in head:
        labels.depends_on(layer, size)
    return size if head else None


def required_images(spec: Spec) -> Sequence[Observation]:
    """Return the spec's image observations, and refuse a spec that has none."""
    images = spec.of_kind("image")
    if not images:
        raise PfpError(f"This backbone needs images, and none of {list(spec.keys)} holds any. Set obs_mode=rgb.")
    return images


def count_cameras(images: Sequence[Observation]) -> int:
    """Count the cameras of image observations whose shapes are (cam, 3, h, w)."""
    return sum(image.shape[0] for image in images)


def norm_layer(name: str, width: int) -> nn.Module:
    """Build the layer that `backbone.norm` names, for (row, width) inputs."""
    require_choice("backbone.norm", name, _NORMS)
    return _NORMS[name](width)


def require_widths(setting: str, widths: Sequence[int], least: int = 1) -> None:
    """Refuse a setting that is not a list of `least` or more layer widths."""
    if not isinstance(widths, list | tuple) or len(widths) < least:
        raise PfpError(f"{setting} must be a list of at least {least} widths, but is {widths!r}.")
    for width in widths:
        require_count(f"Each of {setting}", width)
