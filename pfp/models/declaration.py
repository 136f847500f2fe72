"""What a model needs and what it can do, as plain data.

The trainer, the evaluator and the controllers read a model's declaration, and never test its name or class. Nothing
here imports torch, so a mistake in the settings or the data is reported before that slow import.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any, Literal

from pfp.core import registry
from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.data.failures import OUTCOME_MARKS

# What may differ from a loaded model once the weights for its actions are new.
ACTION_FIELDS = (
    "spec.action_key",
    "spec.action_size",
    "spec.action_layout",
    "spec.action_offsets",
    "spec.future_offsets",
    "spec.predicted_steps",
)
PROPRIO_KEYS = ("planner.proprio_weight", "planner.proprio_entries")  # Unused by a cost without the vectors.


@dataclass(frozen=True)
class ChunkWindow:
    """A policy's training sample: `n_obs_steps` frames, then `n_pred_steps` actions, then `future_frames` frames.

    With `earlier_actions`, it also holds the action that was taken in each frame before the newest.
    """

    future_frames: int = 0
    earlier_actions: bool = False

    def __post_init__(self) -> None:
        require_count("A ChunkWindow's future_frames", self.future_frames, minimum=0)

    def applied_to(self, spec: Spec, frameskip: int) -> Spec:
        """Return `spec`, which has the observed frames and the chunk, with the future frames."""
        if frameskip != 1:
            raise PfpError(f"dataset.frameskip={frameskip} is for world models. A policy takes dataset.subs_factor.")
        last_action = spec.action_offsets[-1]
        future_offsets = [last_action + spec.stride * (1 + frame) for frame in range(self.future_frames)]
        earlier_actions = self.earlier_actions and len(spec.obs_offsets) > 1
        return replace(spec, future_offsets=tuple(future_offsets), earlier_actions=earlier_actions)


@dataclass(frozen=True)
class DynamicsWindow:
    """A world model's training sample: `n_obs_steps` frames and `future_frames` more, with all the actions between.

    The frames are `dataset.frameskip` steps apart. A window lies wholly inside its episode.
    """

    future_frames: int = 1

    def __post_init__(self) -> None:
        require_count("A DynamicsWindow's future_frames", self.future_frames)

    def applied_to(self, spec: Spec, frameskip: int) -> Spec:
        """Return `spec`, which has a policy's frames and chunk, with this window's offsets."""
        if spec.stride > 1 or spec.action_key != "action" or spec.goal:
            raise PfpError(
                "A world model needs an action column, takes dataset.frameskip in place of dataset.subs_factor, and "
                "is trained without goal.source."
            )
        first_frame = -(len(spec.obs_offsets) - 1) * frameskip
        last_frame = self.future_frames * frameskip
        action_delay = spec.action_offsets[0]
        return replace(
            spec,
            obs_offsets=tuple(range(first_frame, 1, frameskip)),
            action_offsets=tuple(range(first_frame + action_delay, last_frame + action_delay)),
            future_offsets=tuple(range(frameskip, last_frame + 1, frameskip)),
            action_group=frameskip,
        )


@dataclass(frozen=True)
class ReplaceablePart:
    """A part that `reinitialize=[NAME]` trains anew, while `load_path` brings the rest.

    Attributes:
        tensors: How the names of its tensors begin. Empty for `policy_parts`, which a policy finds by their labels.
        frees: What may then differ from the loaded model: `model.<setting>`, or `spec.<field>`.
        source_setting: A key that names other weights for it, and so needs it to be new.
    """

    tensors: tuple[str, ...]
    frees: tuple[str, ...] = ()
    source_setting: str | None = None


def policy_parts(*action_settings: str) -> dict[str, ReplaceablePart]:
    """Return the parts of a policy on a backbone. `action_settings` are those of its own that new actions free."""
    state = ("spec.vectors", "spec.state_key", "spec.state_layout", "spec.language", "model.relative", "model.features")
    return {
        "actions": ReplaceablePart((), (*ACTION_FIELDS, *(f"model.{name}" for name in action_settings))),
        "cameras": ReplaceablePart((), ("spec.cameras", "spec.depths", "spec.clouds", "spec.goal.keys")),
        "state": ReplaceablePart((), (*state, "spec.goal.keys")),
    }


@dataclass(frozen=True)
class Declaration:
    """What a model's `declare(settings)` returns. The defaults are those of a plain policy.

    Attributes:
        window: What one training sample holds.
        controller: What runs it. `chunks` executes the actions of `predict`. `planning` searches with `imagine`. A
            model that can do both lets one of its settings choose.
        losses: The weight of each loss that `forward` returns by name. Each is logged. Empty for a policy whose
            `forward` returns the errors of its actions.
        accepts_videos: Whether datasets without actions may be trained on, by their future frames.
        needs_pixels: Whether a batch must hold the images beside a frozen backbone's cached features.
        has_frozen_encoder: Whether a network that is never trained reads the images, other than a frozen backbone.
            All images in a batch are then as recorded, whatever form the cache keeps them in.
        couples_samples: Whether the loss of a sample depends on the others in its batch, which then cannot be split.
        joins_ranks: Whether such a loss gathers the samples of all ranks itself. Only microbatches are then refused.
        weight_settings: The settings that change what the weights mean, though not their shapes. They must be the same
            in the model at `load_path`. One that is null takes that model's value.
        inherited_settings: The settings that are always taken from the model at `load_path`, unless they are typed.
        replaceable: The parts that `reinitialize` may name, if not the default ones of `parts`.
        unused_settings: The config keys that it ignores, each with a reason that completes "KEY has no effect,
            because ...". pfp refuses one that was typed.
        columns: Further columns or episode attributes that training reads, as `batch["columns/NAME"]`.
        reads_text: Whether it takes each instruction as a sentence, from `texts`, and not as a text model's vector.
        encodes_frames: Whether its own `encode` reads the raw frames. It then gets no backbone.
        action_losses: Those of `losses` that only samples with actions have. A video's do not count in their means.
        history_settings: The settings that have no effect when only one frame is observed.
        trains_with_muon: Whether the recipe chooses Muon over AdamW for it, with the MLP and a small backbone.
        presets: As `MODULE:NAME`, a function that gives a new run's config the model's own values. It may need torch.
    """

    window: ChunkWindow | DynamicsWindow = ChunkWindow()
    controller: Literal["chunks", "planning"] = "chunks"
    losses: Mapping[str, float] = field(default_factory=dict)
    accepts_videos: bool = False
    needs_pixels: bool = False
    couples_samples: bool = False
    weight_settings: tuple[str, ...] = ()
    inherited_settings: tuple[str, ...] = ()
    replaceable: Mapping[str, ReplaceablePart] = field(default_factory=dict)
    unused_settings: Mapping[str, str] = field(default_factory=dict)
    joins_ranks: bool = False
    columns: tuple[str, ...] = ()
    reads_text: bool = False
    encodes_frames: bool = False
    action_losses: tuple[str, ...] = ("actions",)
    history_settings: tuple[str, ...] = ()
    trains_with_muon: bool = False
    has_frozen_encoder: bool = False
    presets: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.columns, str) or not all(isinstance(name, str) for name in self.columns):
            raise PfpError(f'A Declaration\'s columns are a tuple of names, such as ("reward",), not {self.columns!r}.')
        require_choice("A Declaration's controller", self.controller, ("chunks", "planning"))
        if "total" in self.losses:
            raise PfpError("A declared loss cannot be called 'total', which is the name of their weighted sum.")
        if self.accepts_videos and not (self.learns_chunks and self.window.future_frames):
            raise PfpError("A model learns from videos by their future frames: declare ChunkWindow(future_frames=N).")

    @property
    def learns_chunks(self) -> bool:
        """Whether the recorded actions are its targets, and not its inputs."""
        return isinstance(self.window, ChunkWindow)

    @property
    def parts(self) -> Mapping[str, ReplaceablePart]:
        """What `reinitialize` may name: the declared parts, or else `policy_parts` for a policy on a backbone."""
        has_default = self.learns_chunks and not self.encodes_frames
        return self.replaceable or (policy_parts() if has_default else {})

    @property
    def imitates(self) -> bool:
        """Whether it would copy a failed episode. One that reads the episodes' outcomes needs the failures."""
        return self.learns_chunks and not set(self.columns).intersection(OUTCOME_MARKS)

    @property
    def plans(self) -> bool:
        return self.controller == "planning"


def declaration_of(settings: Mapping[str, Any], plugins: Collection[str] | None = None) -> Declaration:
    """Ask the model that `settings["name"]` names for its declaration. `plugins` is as in `registry.is_plugin`.

    A built-in method answers from the `declaration.py` in its folder, without torch.
    """
    name = str(settings.get("name"))
    if registry.is_plugin("model", name, plugins):
        return ask(registry.find("model", name, plugins=plugins).declare, settings)
    folder = registry.BUILT_IN["model"][name].partition(":")[0].rpartition(".")[0]
    return ask(resolve_name(f"{folder}.declaration:declare"), settings)


def ask(declare: Callable[[Mapping[str, Any]], Declaration], settings: Mapping[str, Any]) -> Declaration:
    """Call a model's `declare`, and word the error for a setting that is missing."""
    if "self" in inspect.signature(declare).parameters:
        raise PfpError(f"{declare.__qualname__} is called before there is a model. Drop `self`, and add @staticmethod.")
    try:
        return declare(settings)
    except KeyError as error:
        raise PfpError(f"The model {settings.get('name')!r} needs the setting {error}.") from error


def require_weight(setting: str, value: object) -> float:
    """Return the weight of a loss, which must be a number of at least 0."""
    if not isinstance(value, int | float) or value < 0:
        raise PfpError(f"{setting} must be a number of at least 0, but is {value!r}.")
    return value
