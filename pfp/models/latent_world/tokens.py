"""Joining a frame's visual latents with the embeddings of its columns and action, and taking them apart again."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from pfp.core.errors import require_choice, require_count

VISUAL, ACTION = "visual", "action"
Latents = dict[str, Tensor]  # `visual` (B, T, N, D), and (B, T, E) for each observed vector. They hold no action.


class Embedders(nn.Module):
    """A linear map for each of `columns`, given as their sizes with `action` last. With `join=features` its `size`
    outputs go on every token, `repeats` times over; with `tokens` they are one more token."""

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
        for setting, given in {"embedding_sizes": sizes, "repeats": repeats}.items():
            for name, value in given.items():
                require_choice(f"A key of model.{setting}", name, columns)
                require_count(f"model.{setting}.{name}", value)
        (tokens, features), self._as_tokens = visual_shape, join == "tokens"
        self._names, self._visual_tokens = list(columns), tokens
        self._sizes = [features if self._as_tokens else sizes.get(name, size) for name in columns]
        self._repeats = [1 if self._as_tokens else repeats.get(name, 1) for name in columns]
        self.maps = nn.ModuleList(map(nn.Linear, columns.values(), self._sizes))
        widths = [own * repeat for own, repeat in zip(self._sizes, self._repeats, strict=True)]
        self._widths = [features, *widths]
        self.shape = (tokens + len(columns), features) if self._as_tokens else (tokens, sum(self._widths))
        counts = [tokens * features, *(width * (1 if self._as_tokens else tokens) for width in widths[:-1])]
        # Each modality's share of the numbers that are predicted, so that the loss is their plain mean.
        self.shares = {
            name: count / sum(counts) for name, count in zip([VISUAL, *self._names[:-1]], counts, strict=True)
        }

    def embed(self, name: str, values: Tensor) -> Tensor:
        """Normalised (..., size) values."""
        return self.maps[self._names.index(name)](values).float()

    def join(self, latents: Latents, actions: Tensor) -> Tensor:
        """With embedded (B, T, E) actions, to (B, T, *shape)."""
        extras = [own[:, :, None] for own in (*(latents[name] for name in self._names[:-1]), actions)]
        if self._as_tokens:
            return torch.cat([latents[VISUAL], *extras], dim=2)
        tiled = [own.repeat(1, 1, 1, repeat) for own, repeat in zip(extras, self._repeats, strict=True)]
        return torch.cat([latents[VISUAL], *(own.expand(-1, -1, self._visual_tokens, -1) for own in tiled)], dim=3)

    def split(self, tokens: Tensor) -> Latents:
        """(B, T, *shape) to `visual`, and each column's (B, T, copies, E) estimates."""
        if self._as_tokens:
            visual, *extras = tokens.float().split([self._visual_tokens, *[1] * len(self._names)], dim=2)
        else:
            visual, *extras = tokens.float().split(self._widths, dim=3)
        copies = [own.unflatten(3, (-1, size)).flatten(2, 3) for own, size in zip(extras, self._sizes, strict=True)]
        return {VISUAL: visual, **dict(zip(self._names[:-1], copies, strict=False))}
