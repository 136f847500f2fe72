"""The types of a model's description, which a bundle stores as `model.json`. docs/formats.md explains its fields."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # Before Python 3.12, pydantic cannot check typing's own.

OPTIMIZATION_KEYS = ("optimizer", "lr_scheduler", "grad_clip_norm", "use_ema", "ema")


class SensorStats(TypedDict):
    """How a camera or a cloud behaved in the training data.

    Attributes:
        blank_contrast: Below it, a frame counts as blank.
        blank_steps: The most steps on end for which it was blank, or nearly so.
        extremes: The least and the greatest value of each of its kind's `measures`.
        repeat_steps: The most steps for which it repeated a frame.
        repeat_travel: By vector, the most that each entry moved meanwhile.
    """

    least_contrast: float
    blank_contrast: float
    blank_steps: int
    extremes: dict[str, list[float]]
    is_noisy: bool
    repeat_steps: int
    repeat_travel: dict[str, list[float]]


class CameraRecord(TypedDict):
    """Some frames of one camera column, from the demonstrations. pfp/data/thumbnails.py writes and reads it.

    Attributes:
        episodes: For each frame, a number that those of one episode share.
        thumbnails: (frame, view, 12, 12, 3) bytes, in base64.
    """

    episodes: list[int]
    thumbnails: str


class Recorded(TypedDict):
    """What a guard knows of the robot's steps and sensors.

    Attributes:
        whole_actions: Whether the actions were stored as integers.
        largest_steps: By observed vector, the most that each entry changed in one step.
        largest_action_steps: The same for the actions, in which a whole turn is no change. None if it is not known.
        starts: By observed vector, and for the actions, the first values of some episodes.
    """

    whole_actions: bool
    largest_steps: dict[str, list[float]]
    largest_action_steps: list[float] | None
    starts: dict[str, list[list[float]]]
    sensors: dict[str, SensorStats]
    cameras: dict[str, CameraRecord]


class Reading(TypedDict):
    """How the training data was read. The first four are `dataset.*` keys.

    Attributes:
        excluded: The digests of the episodes in `dataset.exclude_episodes`, and in that of the model at `load_path`.
        action_lead: By how many steps `dataset.action_offset` went beyond the lateness that the data showed. None if
            that is not known.
    """

    flip_images: bool | None
    libero_upside_down: bool
    spikes: str | None
    failures: str
    excluded: list[str]
    action_lead: int | None


class TrainingData(TypedDict):
    fingerprint: str
    training_episodes: int
    training_steps: int


class ResidualSizes(TypedDict):
    state_size: int
    action_size: int
    width: int


class Description(TypedDict):
    """All that a model is built from, and what is known of its training.

    Attributes:
        spec, data_description: As `Spec` and `DataDescription` write them.
        model, task: A registry name, and the keywords of its constructor.
        unhashed: The spec's fields and the `model.KEY`s that a migration added, which the model's hash leaves out.
        plugins: The components that are not pfp's own, as `group/name`.
        columns: `dataset.columns`.
        names: By column, what the data calls each entry of a vector.
        trained_on: The short digests of the episodes that it has seen.
        optimization: The run's `OPTIMIZATION_KEYS`, which fine-tuning keeps. None if they are not known.
        residual: Of the network that `pfp improve method=reward` added, if any.
    """

    format_version: int
    spec: dict[str, Any]
    model: dict[str, Any]
    task: dict[str, Any]
    run_id: str | None
    unhashed: list[str]
    plugins: list[str]
    recorded: Recorded
    reading: Reading
    data: TrainingData
    ensemble: bool
    columns: dict[str, str | list[str]]
    names: dict[str, list[str]]
    data_description: dict[str, Any]
    trained_on: list[str]
    optimization: dict[str, Any] | None
    residual: NotRequired[ResidualSizes]
    weights: Literal["ema", "raw"]
    versions: dict[str, str]
