"""The perceiver resampler (Alayrac et al., 2022): an image's many tokens to a few."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from pfp.core.errors import require_count
from pfp.nets.blocks import feed_forward, learned


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, head_size: int) -> None:
        super().__init__()
        self._heads, inner = heads, heads * head_size
        self.token_norm, self.latent_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.queries, self.keys_and_values = nn.Linear(width, inner, False), nn.Linear(width, 2 * inner, False)
        self.after_attention, self.mlp = nn.Linear(inner, width, False), feed_forward(width, 4 * width, bias=False)

    def forward(self, latents: Tensor, tokens: Tensor) -> Tensor:
        normed = self.latent_norm(latents)
        queries = rearrange(self.queries(normed), "b n (h d) -> b h n d", h=self._heads)
        read = self.keys_and_values(torch.cat([self.token_norm(tokens), normed], dim=1))
        keys, values = rearrange(read, "b n (k h d) -> k b h n d", k=2, h=self._heads)
        attended = rearrange(scaled_dot_product_attention(queries, keys, values), "b h n d -> b n (h d)")
        latents = latents + self.after_attention(attended)
        return latents + self.mlp(latents)


class Resampler(nn.Module):
    def __init__(self, width: int, latents: int, layers: int, heads: int, head_size: int) -> None:
        super().__init__()
        for name, value in {"latents": latents, "layers": layers, "heads": heads, "head_size": head_size}.items():
            require_count(f"model.resampler.{name}", value)
        self.latents, self.norm = learned(latents, width), nn.LayerNorm(width)
        self.layers = nn.ModuleList(_Layer(width, heads, head_size) for _ in range(layers))

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, N, width) to (B, latents, width)."""
        latents = self.latents.expand(tokens.shape[0], -1, -1)
        for layer in self.layers:
            latents = layer(latents, tokens)
        return self.norm(latents)
