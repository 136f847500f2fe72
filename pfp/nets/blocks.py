"""The transformer block and the embeddings that pfp's transformers share."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import dropout

from pfp.core.errors import PfpError, require_count
from pfp.nets.dropout import Dropout, attend

INIT_STD = 0.02  # Of a transformer's first weights and embeddings, as in GPT-2.
MLP_EXPANSION = 4  # How much wider than its tokens a transformer's MLP usually is.


def require_sizes(section: str, width: int, layers: int, heads: int) -> None:
    """Refuse sizes that make no transformer. `section` is where the config holds them, such as `model.decoder`."""
    require_count(f"{section}.width", width)
    require_count(f"{section}.layers", layers)
    require_count(f"{section}.heads", heads)
    if width % heads:
        raise PfpError(f"{section}.width ({width}) must be a multiple of {section}.heads ({heads}).")


def feed_forward(width: int, hidden: int, bias: bool = True, exact_gelu: bool = False) -> nn.Sequential:
    """Build a pre-norm transformer's MLP, from `width` features through `hidden` and back."""
    gelu = nn.GELU("none" if exact_gelu else "tanh")
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden, bias), gelu, nn.Linear(hidden, width, bias))


def initialize_normally(network: nn.Module, std: float = INIT_STD) -> None:
    """Draw the weights of its linear and attention layers from N(0, std²), and zero their biases."""
    for layer in network.modules():
        if isinstance(layer, nn.MultiheadAttention):  # Its biases start at zero.
            nn.init.normal_(layer.in_proj_weight, std=std)
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=std)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class Block(nn.Module):
    """A pre-norm transformer block over frames of tokens. A token attends to its own frame and the earlier ones.

    Args:
        width: The features of a token.
        heads: The number of attention heads.
        head_size: The features of one head; by default `width / heads`.
        mlp_size: The MLP's hidden features; by default `4 * width`.
        drop: The dropout probability on both residual branches.
        style: `gpt` has GPT-2's QKV bias and tanh approximation of GELU. `vit` has vit-pytorch's block: neither of
            those, and dropout also on the attention weights and on the MLP's hidden features.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        head_size: int | None = None,
        mlp_size: int | None = None,
        drop: float = 0.0,
        style: str = "gpt",
    ) -> None:
        super().__init__()
        self._heads = heads
        self._dropout = drop
        is_vit = style == "vit"
        self.inner_dropout = Dropout(drop if is_vit else 0.0)
        attention_size = heads * head_size if head_size else width
        self.before_attention = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 3 * attention_size, bias=not is_vit)
        )
        self.after_attention = nn.Linear(attention_size, width)
        self.mlp = feed_forward(width, mlp_size or MLP_EXPANSION * width, exact_gelu=is_vit)

    def forward(self, hidden: Tensor, read_out: bool = False, visible: Tensor | None = None) -> Tensor:
        """Update the tokens.

        Args:
            hidden: (b, t, token, width).
            read_out: Whether to compute only each frame's last token.
            visible: (b, token), true for the tokens that may be attended to. It needs t = 1.

        Returns:
            (b, t, token, width), or with `read_out` (b, t, 1, width).
        """
        queries, keys, values = rearrange(
            self.before_attention(hidden), "b t token (qkv head d) -> qkv b head t token d", qkv=3, head=self._heads
        )
        if read_out:
            hidden = hidden[:, :, -1:]
            queries = queries[:, :, :, -1:]
        attended = self.after_attention(_frame_causal_attention(queries, keys, values, visible, self.inner_dropout))
        hidden = hidden + dropout(attended, self._dropout, self.training)
        norm, expand, gelu, project = self.mlp
        expanded = self.inner_dropout(gelu(expand(norm(hidden))))
        return hidden + dropout(project(expanded), self._dropout, self.training)


def _frame_causal_attention(
    queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None, weight_dropout: Dropout
) -> Tensor:
    """Attend to each frame's past, from (b, head, t, token, d) inputs to (b, t, token, head * d).

    A frame at a time needs no causal mask. So every device's fused kernel applies, and hidden pairs cost nothing.
    """
    mask = None if visible is None else rearrange(visible, "b token -> b 1 1 token")
    attended = []
    for frame in range(queries.shape[2]):
        past_keys = rearrange(keys[:, :, : frame + 1], "b head t token d -> b head (t token) d")
        past_values = rearrange(values[:, :, : frame + 1], "b head t token d -> b head (t token) d")
        attended.append(attend(queries[:, :, frame], past_keys, past_values, mask, weight_dropout))
    return rearrange(attended, "t b head token d -> b t token (head d)")


class TransformerBlocks(nn.ModuleList):
    """A stack of blocks over one set of tokens, which all attend to each other."""

    def __init__(self, width: int, layers: int, heads: int) -> None:
        super().__init__(Block(width, heads) for _ in range(layers))

    def forward(self, tokens: Tensor, visible: Tensor | None = None) -> Tensor:
        """Update (b, token, width) tokens. No token attends to one that is not `visible` (b, token)."""
        hidden = rearrange(tokens, "b token d -> b 1 token d")
        for block in self:
            hidden = block(hidden, visible=visible)
        return rearrange(hidden, "b 1 token d -> b token d")


def learned_embedding(*shape: int, std: float = INIT_STD) -> nn.Parameter:
    """Create a learned embedding, which starts as Gaussian noise."""
    return nn.Parameter(std * torch.randn(*shape))


def grid_positions(rows: int, columns: int, width: int, base: float = 10_000) -> Tensor:
    """Compute the sinusoidal position embeddings of a grid of patches.

    Returns:
        (rows * columns, width), with `width` rounded down to a multiple of 4. The quarters are the sines and the
        cosines of the row, and then those of the column, at frequencies from 1 down to about 1 / `base`.
    """
    n_frequencies = width // 4
    frequencies = base ** -(torch.arange(n_frequencies) / n_frequencies)
    coordinates = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
    phases = coordinates[..., None] * frequencies
    return rearrange([phases.sin(), phases.cos()], "wave patch yx frequency -> patch (yx wave frequency)")
