"""What a model observes and outputs. It is derived from the data, stored with the weights, and checked on entry.

Axis words throughout pfp: b batch, t observed frames, horizon predicted steps, action the action's size, point,
cam camera, c h w an image's channels, height and width, token, d features.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.vocabulary import Vocabulary

NO_ACTIONS = "no actions"  # The action key of a model that was trained on videos alone.

_OFFSET_FIELDS = ("obs_offsets", "action_offsets", "future_offsets")
_LAYOUT_FIELDS = ("state_layout", "action_layout")
_STORAGE_FIELDS = ("resized", "compressed", "exact", "depth_camera")


@dataclass(frozen=True)
class DepthCamera:
    """The camera whose depth images, of this height and width, are turned into a cloud.

    Attributes:
        intrinsics: fx, fy, cx and cy, in pixels.
        scale: The length of one unit of the stored depths, in the cloud's unit.
        pose: The first three rows of the matrix from its frame to the robot's. None leaves the cloud in its own.
    """

    size: tuple[int, int]
    intrinsics: tuple[float, float, float, float]
    scale: float = 1.0
    pose: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Observation:
    """One observed column. `crop_box` to `voxel_size` are for point clouds, and the next two for pictures.

    Attributes:
        key: The column's name.
        kind: The name of one of `pfp.data.kinds`.
        shape: One frame as the model receives it. For a cloud it is (point, 3 or 6), after sampling.
        crop_box: The lowest x, y, z and then the highest, of the points that are kept.
        color_key: The column whose last three values are each point's colour.
        color_scale: The stored value of full brightness, such as 255.
        sampler: How the cloud is thinned before its points are drawn: not at all (`random`), to one point in each
            cube of side `voxel_size` (`voxel`), or by farthest-point sampling (`farthest`).
        voxel_size: In the unit of the points.
        resized: The height and width to which the recorded frames are shrunk before they are cached. A model takes
            frames of that size as well as of `shape`.
        compressed: Whether training sees the frames after a round trip through JPEG.
        exact: Whether the model's encoder reads the frames as they were recorded all the same, from the dataset. The
            shrunk or compressed copy then serves only as a decoder's target.
        depth_camera: For a cloud that is made from a depth image.
        place: Only in the spec that a backbone gets: where a vector's numbers lie among the joined vectors.
    """

    key: str
    kind: str
    shape: tuple[int, ...]
    crop_box: tuple[float, ...] | None = None
    color_key: str | None = None
    color_scale: float | None = None
    sampler: str | None = None
    voxel_size: float | None = None
    resized: tuple[int, int] | None = None
    compressed: bool = False
    # Cached columns are named by the `repr` of the fields above.
    exact: bool = field(default=False, repr=False)
    depth_camera: DepthCamera | None = field(default=None, repr=False)
    place: range | None = field(default=None, repr=False, compare=False)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """One frame as a training batch holds it."""
        if self.resized is None or self.exact:
            return self.shape
        return (*self.shape[:-3], *self.resized, self.shape[-1])

    @property
    def as_recorded(self) -> "Observation":
        """The same camera, neither shrunk nor compressed."""
        return replace(self, resized=None, compressed=False, exact=False)

    @property
    def is_in_camera_frame(self) -> bool:
        """Whether it is a cloud whose camera's pose is not known, so that it shares no frame with the robot."""
        return self.depth_camera is not None and self.depth_camera.pose is None

    @property
    def raw_keys(self) -> tuple[str, ...]:
        """The columns that it is made from: `key`, and a separate column of colours if there is one."""
        if self.color_key is None or self.color_key == self.key:
            return (self.key,)
        return (self.key, self.color_key)


@dataclass(frozen=True)
class Goal:
    """The goal frames that a model is conditioned on.

    Attributes:
        source: `future` takes them from later in the same episode. `task` takes the last frame of the first episode
            of the same task.
        keys: The observations that a goal frame holds.
        frames: How many frames a goal has.
        min_gap: The fewest steps by which a goal from the future lies ahead.
    """

    source: str
    keys: tuple[str, ...]
    frames: int = 1
    min_gap: int = 1


@dataclass(frozen=True)
class Spec:
    """A model's inputs and outputs. All offsets count dataset steps from the present step.

    Attributes:
        observations: What the model observes.
        action_key: The column that the action targets come from.
        action_size: The number of values in one action.
        obs_offsets: The steps of the observed frames, such as (-1, 0).
        action_offsets: The steps of the predicted actions.
        stride: The dataset steps in one step of the model: `dataset.subs_factor`.
        control_hz: The dataset's steps a second, if known.
        state_key: The observation that `state_layout` describes.
        state_layout: What the state's columns mean, if known.
        action_layout: What the action's columns mean, if known.
        goal: The goal frames, for a goal-conditioned model.
        future_offsets: The steps of the frames that a model which predicts frames is trained on.
        action_group: The steps between a world model's frames. With it, windows lie wholly inside their episodes.
        earlier_actions: Whether a training sample also holds the action taken in each frame before the newest.
        language: The instructions that it was trained on, if it takes any.
        pads_actions: Whether a world model's window may repeat an episode's last action. Only a run that began with
            such windows keeps them.
    """

    observations: tuple[Observation, ...]
    action_key: str
    action_size: int
    obs_offsets: tuple[int, ...]
    action_offsets: tuple[int, ...]
    stride: int = 1
    control_hz: float | None = None
    state_key: str | None = None
    state_layout: Layout | None = None
    action_layout: Layout | None = None
    goal: Goal | None = None
    future_offsets: tuple[int, ...] = ()
    action_group: int | None = None
    earlier_actions: bool = False
    language: Vocabulary | None = None
    pads_actions: bool = False

    def __post_init__(self) -> None:
        self._check_action_layout()
        self._check_state_layout()
        self._check_stride()

    @property
    def frames_in_window(self) -> int:
        """The most frames that a training sample holds of one column."""
        return len(self.obs_offsets) + len(self.future_offsets) + (self.goal.frames if self.goal else 0)

    def _check_action_layout(self) -> None:
        if self.action_layout and self.action_layout.size != self.action_size:
            raise PfpError(
                f"dataset.action_layout {self.action_layout.words()} covers {self.action_layout.size} columns, "
                f"but {self.action_key!r} has {self.action_size}."
            )

    def _check_state_layout(self) -> None:
        shapes = {observation.key: observation.shape for observation in self.observations}
        if self.state_layout and shapes.get(str(self.state_key)) != (self.state_layout.size,):
            actual = f"{self.state_key!r} has shape {shapes[self.state_key]}" if self.state_key else "none is observed"
            raise PfpError(
                f"dataset.state_layout {self.state_layout.words()} describes a state of {self.state_layout.size} "
                f"columns, but {actual}."
            )

    def _check_stride(self) -> None:
        if self.stride <= 1:
            return
        if self.action_layout is None:
            raise PfpError(
                f"dataset.subs_factor={self.stride} skips actions, which is right only if they are absolute. "
                "Declare dataset.action_layout, such as [position,rot6d,gripper], or set dataset.subs_factor=1."
            )
        if any(part.delta for part in self.action_layout):
            raise PfpError(
                f"dataset.subs_factor={self.stride} would drop part of each move, because the actions are deltas. "
                "Set dataset.subs_factor=1."
            )

    @property
    def keys(self) -> tuple[str, ...]:
        """The names of the observations."""
        return tuple(observation.key for observation in self.observations)

    @property
    def raw_keys(self) -> tuple[str, ...]:
        """The columns that the observations are made from."""
        keys: list[str] = []
        for observation in self.observations:
            keys.extend(observation.raw_keys)
        return tuple(keys)

    @property
    def has_actions(self) -> bool:
        """False for a model that was trained on videos alone."""
        return self.action_key != NO_ACTIONS

    @property
    def action_parts(self) -> Layout:
        """The action's layout; without one, a single part of unknown meaning."""
        return self.action_layout or Layout.unknown(self.action_size)

    @property
    def vectors(self) -> list[Observation]:
        """The observations whose numbers a model reads one by one. Arrays of taxels are among them."""
        return self.of_kind("vector")

    @property
    def sensors(self) -> list[Observation]:
        """The other observations, which a backbone encodes: images, depth images and clouds."""
        return [observation for observation in self.observations if observation not in self.vectors]

    def of_kind(self, kind: str) -> list[Observation]:
        """List the observations of one kind: "vector", "image", "depth" or "cloud"."""
        return [observation for observation in self.observations if observation.kind == kind]

    def to_json(self) -> dict[str, Any]:
        """Convert the spec to the lists and dicts that are stored with a model."""
        fields = dict(vars(self))
        fields["observations"] = [_observation_to_json(observation) for observation in self.observations]
        for name in _OFFSET_FIELDS:
            fields[name] = list(fields[name])
        for name in _LAYOUT_FIELDS:
            fields[name] = fields[name].words() if fields[name] else None
        fields["goal"] = _tuples_to_lists(vars(self.goal)) if self.goal else None
        fields["language"] = self.language and self.language.to_json()
        for name in ("earlier_actions", "language", "pads_actions"):
            if not fields[name]:  # A model's hash covers its spec.
                del fields[name]
        return fields

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Spec":
        """Rebuild a spec from what `to_json` returned."""
        fields = dict(stored)
        fields["observations"] = tuple(map(_observation_from_json, stored["observations"]))
        for name in _OFFSET_FIELDS:
            fields[name] = tuple(stored[name])
        for name in _LAYOUT_FIELDS:
            fields[name] = Layout.parse(stored[name]) if stored[name] else None
        fields["goal"] = Goal(**_lists_to_tuples(stored["goal"])) if stored["goal"] else None
        fields["language"] = Vocabulary.from_json(stored["language"]) if stored.get("language") else None
        return cls(**fields)


def _observation_to_json(observation: Observation) -> dict[str, Any]:
    # A model's hash covers its spec, so frames that are kept as recorded add nothing to it.
    fields = {name: value for name, value in vars(observation).items() if value or name not in _STORAGE_FIELDS}
    del fields["place"]
    if observation.depth_camera:
        fields["depth_camera"] = _tuples_to_lists(vars(observation.depth_camera))
    return _tuples_to_lists(fields)


def _observation_from_json(stored: Mapping[str, Any]) -> Observation:
    fields = _lists_to_tuples(stored)
    if "depth_camera" in fields:
        fields["depth_camera"] = DepthCamera(**_lists_to_tuples(fields["depth_camera"]))
    return Observation(**fields)


def _tuples_to_lists(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, list | tuple) else value for name, value in fields.items()}


def _lists_to_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list | tuple) else value for name, value in fields.items()}
