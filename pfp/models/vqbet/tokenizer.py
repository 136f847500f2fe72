"""Action chunks as a few discrete codes, by residual vector quantisation."""

from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn
from tqdm import trange

from pfp.core.errors import require_count
from pfp.nets.quantization import nearest_code
from pfp.tensors.precision import without_autocast

_HIDDEN_WIDTHS = (128, 128)
_COMMITMENT_WEIGHT = 5.0
_LEARNING_RATE = 1e-3
_WEIGHT_DECAY = 1e-4
_CODEBOOK_DECAY = 0.9  # Of the codebooks' EMA update.
_DEAD_CODE_RATIO = 0.01  # A code that is this rarely used is dead, and is reinitialised from the data.


def relu_mlp(*widths: int) -> nn.Sequential:
    """Build an MLP from its input, hidden and output widths. Its last layer has no ReLU."""
    layers: list[nn.Module] = []
    for in_width, out_width in pairwise(widths):
        layers += [nn.Linear(in_width, out_width), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class ActionTokenizer(nn.Module):
    """VQ-BeT's residual VQ-VAE. Only `fit` trains it, before the policy's training starts.

    Args:
        chunk_size: The numbers in a flattened action chunk.
        stages: The number of quantisers, N_q. Each quantises the residual that the earlier ones left of the latent.
        codes: The size of each stage's codebook.
        latent_size: The features of a latent and of a code.
    """

    codebooks: Tensor  # (stage, code, latent_size)

    def __init__(self, chunk_size: int, stages: int, codes: int, latent_size: int) -> None:
        super().__init__()
        require_count("model.stages", stages)
        require_count("model.codes", codes, minimum=2)
        require_count("model.latent_size", latent_size)
        self.encoder = relu_mlp(chunk_size, *_HIDDEN_WIDTHS, latent_size)
        self.decoder = relu_mlp(latent_size, *_HIDDEN_WIDTHS, chunk_size)
        self.register_buffer("codebooks", torch.zeros(stages, codes, latent_size))
        self.requires_grad_(False)

    @without_autocast()  # Rounding would change the labels.
    def encode(self, chunks: Tensor) -> Tensor:
        """Turn normalised (b, chunk_size) chunks into (b, stage) codes."""
        residual = self.encoder(chunks)
        codes = []
        for codebook in self.codebooks:
            code = nearest_code(residual, codebook)
            codes.append(code)
            residual = residual - codebook[code]
        return torch.stack(codes, dim=1)

    @without_autocast()
    def decode(self, codes: Tensor) -> Tensor:
        """Turn (b, stage) codes into normalised (b, chunk_size) chunks."""
        stages = torch.arange(len(self.codebooks), device=codes.device)
        latents = self.codebooks[stages, codes].sum(dim=1)
        return self.decoder(latents)

    def fit(self, chunks: Tensor, mask: Tensor, steps: int, batch_size: int) -> None:
        """Train the encoder, the decoder and the codebooks. The result depends only on the data and the first weights.

        Args:
            chunks: (chunk, chunk_size), normalised.
            mask: (chunk, chunk_size), false for the entries that are padding.
            steps, batch_size: How many optimizer steps to take, and on how many chunks each.
        """
        from vector_quantize_pytorch import ResidualVQ  # Slow to import, and acting does not need it.

        stages, codes, latent_size = self.codebooks.shape
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.cpu().requires_grad_(True)  # The CPU's generator and kernels repeat exactly.
            quantizer = ResidualVQ(
                dim=latent_size,
                num_quantizers=stages,
                codebook_size=codes,
                kmeans_init=True,
                dead_code_threshold_ratio=_DEAD_CODE_RATIO,
                decay=_CODEBOOK_DECAY,
                rotation_trick=False,
                sync_codebook=False,
            )
            optimizer = torch.optim.Adam(self.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
            for _ in trange(steps, desc="Fitting the tokenizer", unit="step", delay=2, mininterval=2):
                rows = torch.randint(len(chunks), (batch_size,))
                loss = self._loss(quantizer, chunks[rows].cpu(), mask[rows].cpu())
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        self.zero_grad()
        self.codebooks.copy_(quantizer.codebooks.detach())
        self.requires_grad_(False).to(chunks.device)

    def _loss(self, quantizer: nn.Module, chunks: Tensor, mask: Tensor) -> Tensor:
        """Return L_RVQ = mean |ψ(z_q(φ(a))) - a| + 5 Σ_stage commitment. The mean is over the entries in `mask`."""
        latents = rearrange(self.encoder(chunks), "b d -> 1 b d")  # The quantizer takes sequences.
        quantized, _, commitment_losses = quantizer(latents)
        errors = (self.decoder(quantized[0]) - chunks).abs()
        reconstruction_loss = (errors * mask).sum() / mask.sum().clamp(min=1)
        return reconstruction_loss + _COMMITMENT_WEIGHT * commitment_losses.sum()
