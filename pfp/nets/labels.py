"""What a policy's tensors, and their rows and columns, stand for.

Fine-tuning on another robot labels the loaded model and the new one, and keeps the entries whose labels are equal. So
a weight follows its camera to another place, and is never kept only because its shape fits.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from itertools import product

from torch import nn

from pfp.core.spec import Observation, Spec

Labels = Sequence[Hashable]


def numbered(what: Hashable, count: int) -> list[Hashable]:
    """Label `count` rows or columns as the first, second and so on of `what`."""
    return [(what, index) for index in range(count)]


@dataclass(frozen=True)
class FeatureLabels:
    """The labels of (token, d) features. A frame that becomes one vector counts as one token."""

    columns: Labels
    tokens: Labels = ("frame",)

    def over(self, frames: int) -> "FeatureLabels":
        """Label the (t * token, d) features of a window."""
        return FeatureLabels(self.columns, list(product(range(frames), self.tokens)))

    def flat(self) -> list[Hashable]:
        return list(product(self.tokens, self.columns))


class TensorLabels:
    """Collects the labels of one model. A tensor that gets none must be the same in both, in name and shape.

    Args:
        spec: As the model's backbone gets it.
        is_relative: Whether its clouds are measured from the agent.
        new_parts: The words of `reinitialize`.

    Attributes:
        actions, state: What the model's actions and vectors are. Those of a new part equal no other model's.
        identities: By name, what each labelled tensor is. The other model need not have it.
        axes: By name and axis, the labels of a tensor's rows or columns.
    """

    def __init__(self, model: nn.Module, spec: Spec, is_relative: bool, new_parts: Collection[str]) -> None:
        self.spec = spec
        self.actions: Hashable = object() if "actions" in new_parts else "actions"
        self.state: Hashable = object() if "state" in new_parts else "state"
        self.identities: dict[str, Hashable] = {}
        self.axes: dict[str, dict[int, Labels]] = {}
        self._is_relative = is_relative
        self._prefixes = {module: f"{path}." if path else "" for path, module in model.named_modules()}

    def sensor(self, sensor: Observation) -> Hashable:
        """Say what makes a sensor the same in two models: its name, and what its numbers mean, but not its size."""
        if sensor.kind == "cloud":
            return sensor.key, sensor.kind, sensor.shape[1], sensor.is_in_camera_frame, self._is_relative
        return sensor.key, sensor.kind, sensor.shape[0]

    def cameras(self) -> list[tuple[Hashable, tuple[int, ...]]]:
        """List each camera, of which a column may hold several, with the height and width of its crops."""
        return [
            (camera, image.shape[2:])
            for image in self.spec.of_kind("image")
            for camera in numbered(self.sensor(image), image.shape[0])
        ]

    @property
    def all_sensors(self) -> Hashable:
        """What a tensor depends on if it reads the sensors in an unknown way."""
        return tuple((self.sensor(sensor), sensor.shape) for sensor in self.spec.sensors)

    def steps(self, count: int) -> Labels:
        """Label the steps of a chunk, which may begin before the newest frame."""
        horizon = len(self.spec.action_offsets)
        return range(horizon - count, horizon)

    def belongs_to(self, module: nn.Module, owner: Hashable) -> None:
        """Know the module's tensors by their `owner`, wherever the module lies in the model."""
        for name in module.state_dict():
            self.identities[self._prefixes[module] + name] = (owner, name)

    def depends_on(self, module: nn.Module, what: Hashable, *names: str) -> None:
        """Keep these of the module's tensors, or else all of them, only if `what` is the same."""
        for name in names or module.state_dict():
            self.tie(self._prefixes[module] + name, what)

    def tie(self, name: str, what: Hashable) -> None:
        """Do as `depends_on`, for the tensor with this name in the model's state dict."""
        self.identities[name] = (self.identities.get(name, name), what)

    def along(self, module: nn.Module, name: str, axis: int, labels: Labels) -> None:
        """Label one axis of the module's tensor `name`."""
        path = self._prefixes[module] + name
        self.identities.setdefault(path, path)
        self.axes.setdefault(path, {})[axis] = labels

    def inputs(self, layer: nn.Module | None, labels: Labels) -> None:
        """Label what a linear layer reads, if the model has that layer."""
        if isinstance(layer, nn.Linear):
            self.depends_on(layer, None)
            self.along(layer, "weight", 1, labels)


def is_described_by(component: object, description: str, *methods: str) -> bool:
    """Tell whether no subclass has overridden one of these methods since the class that gave the `description`."""
    for base in type(component).__mro__:
        if description in vars(base):
            return True
        if not vars(base).keys().isdisjoint(methods):
            break
    return False
