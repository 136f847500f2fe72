"""The Unified World Model's forward dynamics, in the form that planners and rankers take."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from einops import repeat
from torch import Tensor

from pfp.models.model import Tensors
from pfp.models.uwm.frame_space import resize
from pfp.models.world_model import Latents, WorldModel, squared_distance
from pfp.nets.backbones.base import Backbone

if TYPE_CHECKING:
    from pfp.models.uwm.policy import UnifiedWorldModel


class _NoBackbone(Backbone):
    reads = ("vector", "image")


class Dynamics(WorldModel):
    """A step is a whole chunk. It has no weights of its own, only the actions' normalisation, in which planners search.

    Its latents are the `frames` in the model's frame space, and the `condition` and the `state` for the next
    step. A predicted frame is encoded again for those, with the state masked, since none is predicted.
    """

    def __init__(
        self, owner: "UnifiedWorldModel", planning: Mapping[str, Any], images: Mapping[str, Any] | None
    ) -> None:
        step_size = len(owner.spec.action_offsets)
        spec = replace(owner.spec, obs_offsets=(0,), future_offsets=(step_size,), action_group=step_size, goal=None)
        plain_images = {**(images or {}), "top_down_view": None}
        super().__init__(spec, backbone=lambda *_: _NoBackbone(), planning=planning, images=plain_images)
        self._owners = (owner,)  # In a tuple, or torch would take the owner for a part of this.

    @property
    def _owner(self) -> "UnifiedWorldModel":
        return self._owners[0]

    def forward(self, batch: Tensors) -> Any:
        raise NotImplementedError("Its owner is what trains.")

    def encode(self, frames: Mapping[str, Tensor], rng_keys: Tensor | None = None) -> Latents:
        history = len(self._owner.spec.obs_offsets)
        histories = {key: repeat(values, "b t ... -> (b t) past ...", past=history) for key, values in frames.items()}
        vectors, images = self._owner.preprocessor(histories, self._owner.preprocessor.anchor(histories))
        batch_size = len(next(iter(frames.values())))
        return {name: values.unflatten(0, (batch_size, -1)) for name, values in self._latents(vectors, images).items()}

    def _latents(self, vectors: Tensor, images: Mapping[str, Tensor]) -> Latents:
        """Return (N, ...) latents, from the normalised (N, T, size) vectors and (N, T, cameras, 3, h, w) images."""
        newest = torch.cat([camera[:, -1] for camera in images.values()], dim=1)
        features = self._owner.backbone(vectors[..., :0], images).flatten(1).float()
        return {"frames": self._owner.space.encode(newest), "condition": features, "state": vectors.flatten(1)}

    def predict_next(self, latents: Latents, actions: Tensor) -> Latents:
        owner = self._owner
        observed = {name: values[:, -1] for name, values in latents.items()}
        observed["present"] = latents["frames"][:, -1:]
        chunk = owner.preprocessor.normalize_actions(actions, actions.new_zeros(len(actions), 1))
        frames = owner.imagine_frames(observed, chunk)[:, 0]

        decoded = repeat(owner.space.decode(frames), "n ... -> n past ...", past=len(owner.spec.obs_offsets))
        pipelines = owner.preprocessor.images
        by_key = decoded.split([pipeline.shape[0] for pipeline in pipelines.values()], dim=2)
        images = {key: resize(views, pipelines[key].shape[2:]) for key, views in zip(pipelines, by_key, strict=True)}
        features = owner.backbone(decoded.new_zeros(*decoded.shape[:2], 0), images).flatten(1).float()
        newest = {"frames": frames, "condition": features, "state": torch.zeros_like(observed["state"])}
        return {name: values[:, None] for name, values in newest.items()}

    def goal_cost(self, imagined: Latents, goal: Latents) -> Tensor:
        return squared_distance(imagined["frames"], goal["frames"])

    def draw(self, latents: Latents) -> Tensor | None:
        return self._owner.space.decode(latents["frames"])
