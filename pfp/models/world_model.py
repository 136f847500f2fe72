"""The contract that every world model keeps, and what world models share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from einops import rearrange
from torch import Tensor

from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Spec
from pfp.data.kinds import kind_of
from pfp.data.sampling.windows import Mixture
from pfp.models import open_loop
from pfp.models.declaration import Declaration, DynamicsWindow
from pfp.models.model import Model, NoBackbone, Tensors, ValidationReport
from pfp.nets.backbones.base import Backbone
from pfp.processing.preprocessing import Preprocessor

Latents = dict[str, Tensor]  # Each is (B, frames, ...). Only the model knows what they mean.


class WorldModel(Model):
    """An action-conditioned latent dynamics model. A planner rolls it out to reach a goal frame.

    A method supplies `forward` and `predict_next`, and passes the keyword-only settings on to this class.

    Attributes:
        step_size: How many raw actions lead from a frame to the one that is predicted from it.
        planning: The `planner.*` settings, which the model keeps for its controller.
        imagined_steps: The length of the training rollout, in such steps.
        open_loop_steps: The length of validation's open-loop rollouts.
        cannot_plan: Why no planner can use it, if so.
    """

    adjustable_settings: ClassVar[tuple[str, ...]] = ("planning",)
    cannot_plan: str | None = None

    @staticmethod
    def declare(settings: Mapping[str, Any]) -> Declaration:
        return Declaration(window=DynamicsWindow(), controller="planning", losses={"prediction": 1.0})

    def __init__(
        self,
        spec: Spec,
        *,
        backbone: Callable[..., Backbone] = NoBackbone,
        planning: Mapping[str, Any],
        imagined_steps: int = 1,
        open_loop_steps: int = 5,
        scaling: str = "standard",
        images: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        require_count("model.open_loop_steps", open_loop_steps)
        if not spec.action_group:
            raise PfpError(
                f'The Declaration of {type(self).__name__} needs window=pfp.DynamicsWindow() and controller="planning".'
            )
        self.spec = spec
        self.planning = planning
        self.open_loop_steps = open_loop_steps
        self.imagined_steps = imagined_steps
        self.step_size = spec.future_offsets[-1] // imagined_steps

        # Normalisation is shared over time, so that a rollout can slide its window.
        one_frame = replace(spec, obs_offsets=(0,), action_offsets=(0,), future_offsets=(), action_group=None)
        plain_columns = replace(one_frame, state_layout=None, action_layout=None)
        self.preprocessor = Preprocessor(plain_columns, relative=False, scaling=scaling, images=images)
        self.backbone = self.build_backbone(backbone)
        self.backbone.require_readable(spec)

    def as_world_model(self) -> "WorldModel":
        return self

    def build_backbone(self, backbone: Callable[..., Backbone]) -> Backbone:
        """Build the backbone, which reads all that is observed of one frame."""
        return backbone(self.preprocessor.output_spec, self.preprocessor.vector_size)

    @abstractmethod
    def forward(self, batch: Tensors) -> Any:
        """Return each declared loss by name, as (B,), from the frames `self.window(batch)` and `batch["action"]`."""

    @abstractmethod
    def predict_next(self, latents: Latents, actions: Tensor) -> Latents:
        """Return the latents, each (B, 1, ...), that follow `step_size` actions after the newest frame.

        Args:
            latents: Of 1 to `n_obs_steps` frames, oldest first.
            actions: Raw (B, steps, A), from the oldest frame to the predicted one.
        """

    def encode(self, frames: Mapping[str, Tensor], rng_keys: Tensor | None = None) -> Latents:
        """Turn raw frames, (B, T, ...) by column, into latents. No frame's may depend on a later frame.

        (B,) `rng_keys` augment. By default there is one latent, `features`: the backbone's output for each frame.
        """
        vectors, sensors = self.preprocessor(frames, self.preprocessor.anchor(frames), rng_keys)
        return {"features": self.backbone_features(vectors, sensors).float()}

    def backbone_features(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        """Run the backbone on each of (B, T, ...) frames by itself, unless it is one that reads clips."""
        if self.backbone.reads_clips:
            return self.backbone(vectors, sensors)
        batch_size, frames, vector_size = vectors.shape
        single_vectors = vectors.reshape(batch_size * frames, 1, vector_size)  # einops cannot infer an axis of size 0.
        single_sensors = {key: rearrange(values, "b t ... -> (b t) 1 ...") for key, values in sensors.items()}
        return rearrange(self.backbone(single_vectors, single_sensors), "(b t) 1 ... -> b t ...", t=frames)

    def imagine(self, latents: Latents, actions: Tensor) -> Latents:
        """Roll out autoregressively: return the latents after each further `step_size` actions.

        Args:
            latents: Of 1 to `n_obs_steps` frames, oldest first.
            actions: Raw (B, steps, A), from the oldest frame on.
        """
        actions = actions.float()  # Those that come from NumPy are often float64.
        imagined = []
        while actions.shape[1] >= self._actions_spanned(latents) + self.step_size:
            newest = self.predict_next(latents, actions[:, : self._actions_spanned(latents) + self.step_size])
            self._require_one_frame(newest, latents)
            imagined.append(newest)
            latents, actions = self._slide_context(latents, actions, newest)
        return {name: torch.cat([step[name] for step in imagined], dim=1) for name in latents}

    def imagine_after(self, latents: Latents, actions: Tensor, newest: Latents) -> Latents:
        """Return all but the first frame of `imagine(latents, actions)`, for a caller that has it, as `newest`."""
        return self.imagine(*self._slide_context(latents, actions, newest))

    def _slide_context(self, latents: Latents, actions: Tensor, newest: Latents) -> tuple[Latents, Tensor]:
        """Append a prediction to the context, and drop the frames and the actions that fall out of it."""
        # It can extend the context only if the prediction offset equals the frames' spacing.
        history = len(self.spec.obs_offsets) if self.step_size == self.spec.action_group else 1
        context = {name: torch.cat([latents[name], newest[name]], dim=1)[:, -history:] for name in newest}
        dropped_actions = self._actions_spanned(latents) + self.step_size - self._actions_spanned(context)
        return context, actions[:, dropped_actions:]

    def _actions_spanned(self, latents: Latents) -> int:
        return (count_frames(latents) - 1) * self.spec.future_offsets[0]

    def _require_one_frame(self, predicted: Latents, latents: Latents) -> None:
        needed = {name: tuple(values[:, :1].shape) for name, values in latents.items()}
        shapes = {name: tuple(values.shape) for name, values in predicted.items()}
        if shapes != needed:
            raise PfpError(f"{type(self).__name__}.predict_next must return the shapes {needed}, but gives {shapes}.")

    def goal_cost(self, imagined: Latents, goal: Latents) -> Tensor:
        """Return the (N, frames) planning cost, mean((ẑ - z_goal)²) summed over the latents. A goal's are (N, 1, ...).

        A planner minimises this, and knows nothing else of the latents.
        """
        return torch.stack([squared_distance(imagined[name], goal[name]) for name in imagined]).sum(dim=0)

    @contextmanager
    def with_fixed_weights(self) -> Iterator[None]:
        """Mark a search, in which no weight changes. What `goal_cost` derives from them may be cached until it ends."""
        yield

    def check_planning(self) -> None:
        """Raise a `PfpError` if `goal_cost` cannot follow the `planning` settings."""

    def draw(self, latents: Latents) -> Tensor | None:
        """Decode latents to images, (B, frames, cameras, 3, height, width) from 0 to 1, if the model has a decoder."""
        return None

    @cached_property
    def can_draw(self) -> bool:
        """Whether `draw` gives images. It is found out by trying, on a blank frame."""
        device = self.preprocessor.action_range.low.device
        blank = {}
        for column in self.spec.observations:
            dtype = getattr(torch, kind_of(column).dtype.name)
            blank[column.key] = torch.zeros(1, 1, *column.shape, dtype=dtype, device=device)
        with torch.no_grad():
            return self.draw(self.encode(blank)) is not None

    def prepare(self, windows: Mixture) -> None:
        self.load_pretrained()
        single_frames = windows.with_spec(self.preprocessor.spec)
        self.preprocessor.fit(single_frames)
        self.fit_backbone(single_frames)

    def adapt_to(self, windows: Mixture) -> None:
        self.preprocessor.adapt_to(windows.with_spec(self.preprocessor.spec))

    def validation_report(self, train: Mixture, valid: Mixture) -> ValidationReport:
        return open_loop.report(self, train, valid)


def count_frames(latents: Latents) -> int:
    return next(iter(latents.values())).shape[1]


def squared_distance(first: Tensor, second: Tensor) -> Tensor:
    """Return the mean squared difference of each frame, from (N, frames, ...) to (N, frames)."""
    return rearrange((first - second).square(), "n frame ... -> n frame (...)").mean(dim=2)
