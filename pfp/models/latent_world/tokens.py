"""Concatenating a frame's visual latents with its proprioception and action embeddings, and splitting them again."""

from collections.abc import Mapping, Sequence

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from pfp.core.errors import require_choice, require_count
from pfp.models.world_model import Latents

# The latents are `visual` (B, T, tokens, D), and (B, T, E) for each observed vector. They hold no action.
VISUAL = "visual"
ACTION = "action"


class Embedders(nn.Module):
    """A linear map for each vector and for the action.

    Args:
        visual_shape: The tokens of a frame, and their features.
        columns: The size of each vector, and last that of the `action`.
        join: With `features`, each embedding goes on every visual token. With `tokens`, it is one more token.
        size: Of an embedding, unless `sizes` gives its column another.
        repeats: How many times a column's embedding is tiled, to give it more weight.

    Attributes:
        shape: Of a joined frame: tokens and features.
        sizes: Of each column's embedding.
        loss_weights: Each latent's share of the predicted channels, so that the total is one plain MSE over them.
    """

    def __init__(
        self,
        visual_shape: tuple[int, int],
        columns: Mapping[str, int],
        join: str,
        size: int,
        sizes: Mapping[str, int],
        repeats: Mapping[str, int],
    ) -> None:
        super().__init__()
        require_choice("model.join", join, ("features", "tokens"))
        require_count("model.embedding_size", size)
        for setting, by_column in {"embedding_sizes": sizes, "repeats": repeats}.items():
            for name, value in by_column.items():
                require_choice(f"A key of model.{setting}", name, columns)
                require_count(f"model.{setting}.{name}", value)

        self._visual_tokens, self._visual_size = visual_shape
        self._as_tokens = join == "tokens"
        self._names = list(columns)
        self._vector_names = self._names[:-1]
        self.sizes = {name: self._visual_size if self._as_tokens else sizes.get(name, size) for name in columns}
        self._repeats = {name: 1 if self._as_tokens else repeats.get(name, 1) for name in columns}
        self._widths = {name: self.sizes[name] * self._repeats[name] for name in columns}
        self.maps = nn.ModuleList(nn.Linear(columns[name], self.sizes[name]) for name in columns)

        if self._as_tokens:
            self.shape = (self._visual_tokens + len(columns), self._visual_size)
        else:
            self.shape = (self._visual_tokens, self._visual_size + sum(self._widths.values()))

        copies = 1 if self._as_tokens else self._visual_tokens
        counts = {VISUAL: self._visual_tokens * self._visual_size}
        counts.update({name: self._widths[name] * copies for name in self._vector_names})
        self.loss_weights = {name: count / sum(counts.values()) for name, count in counts.items()}

    def embed(self, name: str, values: Tensor) -> Tensor:
        """Embed a column's normalised (..., size) values."""
        return self.maps[self._names.index(name)](values).float()

    def projection_onto(self, name: str, are_kept: Sequence[bool]) -> Tensor:
        """Return an (E, E) matrix. It projects a difference of embeddings onto the part due to the kept entries."""
        weight = self.maps[self._names.index(name)].get_parameter("weight").detach()
        on_cpu = weight.cpu()  # Not every device has a pseudo-inverse.
        return ((on_cpu * torch.tensor(are_kept)) @ torch.linalg.pinv(on_cpu)).T.to(weight)

    def join(self, latents: Latents, actions: Tensor) -> Tensor:
        """Join the latents with embedded (B, T, E) actions, to (B, T, *shape)."""
        embeddings = {**latents, ACTION: actions}
        if self._as_tokens:
            extra_tokens = [rearrange(embeddings[name], "b t d -> b t 1 d") for name in self._names]
            return torch.cat([latents[VISUAL], *extra_tokens], dim=2)

        extra_features = []
        for name in self._names:
            repeated = repeat(embeddings[name], "b t d -> b t (copy d)", copy=self._repeats[name])
            extra_features.append(repeat(repeated, "b t d -> b t token d", token=self._visual_tokens))
        return torch.cat([latents[VISUAL], *extra_features], dim=3)

    def split(self, tokens: Tensor) -> Latents:
        """Take (B, T, *shape) apart into `visual`, and all the estimates of each vector, (B, T, estimates, E)."""
        if self._as_tokens:
            visual, *pieces = tokens.float().split([self._visual_tokens, *[1] * len(self._names)], dim=2)
        else:
            visual, *pieces = tokens.float().split([self._visual_size, *self._widths.values()], dim=3)

        latents = {VISUAL: visual}
        for name, piece in zip(self._vector_names, pieces[:-1], strict=True):
            latents[name] = rearrange(piece, "b t token (copy d) -> b t (token copy) d", d=self.sizes[name])
        return latents
