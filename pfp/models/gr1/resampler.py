"""The perceiver resampler (Alayrac et al., 2022), which reduces an image's many tokens to a few."""

import torch
from einops import rearrange, repeat
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from pfp.core.errors import require_count
from pfp.models.declaration import require_weight
from pfp.nets.blocks import INIT_STD, MLP_EXPANSION, feed_forward, learned_embedding


class Resampler(nn.Module):
    """A few learned latents that cross-attend to an image's tokens, and replace them.

    Args:
        width: The features of a token and of a latent.
        latents: How many latents an image becomes.
        layers, heads, head_size: The number of layers, and the number and features of each one's attention heads.
        latent_std: The standard deviation of the latents' initialisation.
    """

    def __init__(
        self, width: int, latents: int, layers: int, heads: int, head_size: int, latent_std: float = INIT_STD
    ) -> None:
        super().__init__()
        require_count("model.resampler.latents", latents)
        require_count("model.resampler.layers", layers)
        require_count("model.resampler.heads", heads)
        require_count("model.resampler.head_size", head_size)
        self.latents = learned_embedding(latents, width, std=require_weight("model.resampler.latent_std", latent_std))
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(_ResamplerLayer(width, heads, head_size) for _ in range(layers))

    def forward(self, tokens: Tensor) -> Tensor:
        """Reduce (b, token, width) to (b, latent, width)."""
        latents = repeat(self.latents, "latent d -> b latent d", b=tokens.shape[0])
        for layer in self.layers:
            latents = layer(latents, tokens)
        return self.norm(latents)


class _ResamplerLayer(nn.Module):
    """Attention from the latents to the tokens and to each other, and then an MLP."""

    def __init__(self, width: int, heads: int, head_size: int) -> None:
        super().__init__()
        self._heads = heads
        attention_size = heads * head_size
        self.token_norm = nn.LayerNorm(width)
        self.latent_norm = nn.LayerNorm(width)
        self.queries = nn.Linear(width, attention_size, bias=False)
        self.keys_and_values = nn.Linear(width, 2 * attention_size, bias=False)
        self.after_attention = nn.Linear(attention_size, width, bias=False)
        self.mlp = feed_forward(width, MLP_EXPANSION * width, bias=False)

    def forward(self, latents: Tensor, tokens: Tensor) -> Tensor:
        normed_latents = self.latent_norm(latents)
        queries = rearrange(self.queries(normed_latents), "b latent (head d) -> b head latent d", head=self._heads)
        context = torch.cat([self.token_norm(tokens), normed_latents], dim=1)
        keys, values = rearrange(
            self.keys_and_values(context), "b token (kv head d) -> kv b head token d", kv=2, head=self._heads
        )
        attended = scaled_dot_product_attention(queries, keys, values)
        latents = latents + self.after_attention(rearrange(attended, "b head latent d -> b latent (head d)"))
        return latents + self.mlp(latents)
