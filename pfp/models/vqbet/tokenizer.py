"""Action chunks as a few discrete codes, by residual vector quantisation."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from tqdm import trange

from pfp.core.errors import require_count
from pfp.nets.quantization import nearest_code
from pfp.tensors.precision import without_autocast

_COMMITMENT_WEIGHT = 5.0


def relu_mlp(*widths: int) -> nn.Sequential:
    layers = [layer for before, after in pairwise(widths) for layer in (nn.Linear(before, after), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class ActionTokenizer(nn.Module):
    """Each of `stages` picks one of `codes` for what the earlier ones left of a latent. Only `fit` trains it."""

    codebooks: Tensor

    def __init__(self, chunk_size: int, stages: int, codes: int, latent_size: int) -> None:
        super().__init__()
        require_count("model.stages", stages)
        require_count("model.codes", codes, minimum=2)
        require_count("model.latent_size", latent_size)
        self.encoder, self.decoder = (
            relu_mlp(chunk_size, 128, 128, latent_size),
            relu_mlp(latent_size, 128, 128, chunk_size),
        )
        self.register_buffer("codebooks", torch.zeros(stages, codes, latent_size))
        self.requires_grad_(False)

    @without_autocast()  # Rounding would change the labels.
    def encode(self, chunks: Tensor) -> Tensor:
        """(N, chunk_size) to (N, stages) codes."""
        residual = self.encoder(chunks)
        codes = []
        for codebook in self.codebooks:
            codes.append(nearest_code(residual, codebook))
            residual = residual - codebook[codes[-1]]
        return torch.stack(codes, dim=1)

    @without_autocast()
    def decode(self, codes: Tensor) -> Tensor:
        return self.decoder(self.codebooks[torch.arange(len(self.codebooks), device=codes.device), codes].sum(dim=1))

    def fit(self, chunks: Tensor, recorded: Tensor, steps: int, batch_size: int) -> None:
        """On (N, chunk_size) chunks, of which the entries that are not `recorded` (N, chunk_size) are padding.

        The result follows from them and the first weights alone.
        """
        from vector_quantize_pytorch import ResidualVQ

        stages, codes, size = self.codebooks.shape
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            # On the CPU, whose generator and kernels repeat. Unused codes start again from the data.
            self.cpu().requires_grad_(True)
            quantizer = ResidualVQ(
                dim=size,
                num_quantizers=stages,
                codebook_size=codes,
                kmeans_init=True,
                dead_code_threshold_ratio=0.01,
                decay=0.9,
                rotation_trick=False,
                sync_codebook=False,
            )
            optimizer = torch.optim.Adam(self.parameters(), 1e-3, weight_decay=1e-4, fused=True)
            for _ in trange(steps, desc="Fitting the tokenizer", unit="step", delay=2, mininterval=2):
                chosen = torch.randint(len(chunks), (batch_size,))
                batch = chunks[chosen].cpu()
                counted = recorded[chosen].cpu()
                quantized, _, commitment = quantizer(self.encoder(batch)[None])
                optimizer.zero_grad()
                error = ((self.decoder(quantized[0]) - batch).abs() * counted).sum() / counted.sum().clamp(min=1)
                (error + _COMMITMENT_WEIGHT * commitment.sum()).backward()
                optimizer.step()
        self.zero_grad()
        self.codebooks.copy_(quantizer.codebooks.detach())
        self.requires_grad_(False).to(chunks.device)
