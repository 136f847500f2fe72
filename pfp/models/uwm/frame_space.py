"""The space in which future frames are denoised: downsampled pixels, or a frozen VAE's latents."""

from collections.abc import Mapping
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import interpolate

from pfp.core import hub_calls, local_paths
from pfp.core.errors import PfpError, require_count
from pfp.models.declaration import require_weight
from pfp.tensors.devices import antialiasing_for
from pfp.tensors.precision import without_autocast

_PIXEL_GAIN = 4.0  # Maps colours from 0 to 1 onto -2 to 2, which gives a usual image about unit variance.
_CHECKSUM_TOLERANCE = 1e-5
_VAE_BATCH_SIZE = 32  # At 224 pixels, each of a VAE's first feature maps takes 26 MB an image.


class FrameSpace(nn.Module):
    """Turns (..., 3, h, w) images from 0 to 1 into (..., *shape) latents, and back.

    Args:
        size: The side to which images are resized first.
        vae: Its `source`, its latents' `channels` and downsampling factor `shrink`, and any `bound` that they are
            divided by. With no source the latents are pixels.

    Attributes:
        is_bounded: Whether the latents are taken to lie from -1 to 1, so that sampling clips them.
    """

    vae_checksum: Tensor

    def __init__(self, size: int, vae: Mapping[str, Any]) -> None:
        super().__init__()
        require_count("model.frame_size", size)
        self._size = size
        self._source = vae["source"]
        bound = vae.get("bound")
        if bound is not None and not require_weight("model.vae.bound", bound):
            raise PfpError("model.vae.bound must be above 0, or null.")
        self.is_bounded = self._source is not None and bound is not None
        self._divisor = bound or 1.0
        self._loaded: list[Any] = []  # In a list, so that the VAE is neither trained nor stored.
        self.register_buffer("vae_checksum", torch.zeros(()))
        self.shape = (3, size, size)
        if self._source is not None:
            require_count("model.vae.channels", vae["channels"])
            require_count("model.vae.shrink", vae["shrink"])
            self.shape = (vae["channels"], size // vae["shrink"], size // vae["shrink"])

    def prepare(self) -> None:
        """Fetch any VAE, and remember which it is."""
        if self._source is not None:
            self.vae_checksum.fill_(_checksum(self._vae()))

    def resized(self, images: Tensor) -> Tensor:
        return resize(images, (self._size, self._size))

    @torch.no_grad()
    def encode(self, images: Tensor) -> Tensor:
        small = self.resized(images)
        if self._source is None:
            return (small - 0.5) * _PIXEL_GAIN
        vae = self._vae()
        with without_autocast():  # Stable Diffusion's VAEs overflow in half precision.
            blocks = (2 * small.flatten(0, -4) - 1).split(_VAE_BATCH_SIZE)
            latents = torch.cat([vae.encode(block).latent_dist.mode() for block in blocks])
        return (latents * vae.config.scaling_factor / self._divisor).unflatten(0, images.shape[:-3])

    def decode(self, latents: Tensor) -> Tensor:
        if self._source is None:
            return (latents / _PIXEL_GAIN + 0.5).clamp(0, 1)
        vae = self._vae()
        blocks = (latents.flatten(0, -4) * self._divisor / vae.config.scaling_factor).split(_VAE_BATCH_SIZE)
        images = torch.cat([vae.decode(block).sample for block in blocks])
        return ((images + 1) / 2).clamp(0, 1).unflatten(0, latents.shape[:-3])

    def _vae(self) -> Any:
        if not self._loaded:
            self._loaded.append(self._load())
        return self._loaded[0].to(self.vae_checksum.device)

    def _load(self) -> Any:
        from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL  # It loads slowly.

        if local_paths.is_stand_in(self._source):
            raise PfpError("The model's VAE came from a local folder that only its run's folder names. Load it there.")
        try:
            options = {"use_safetensors": True, "low_cpu_mem_usage": False}
            vae = hub_calls.download(lambda: AutoencoderKL.from_pretrained(self._source, **options), self._source)
        except (OSError, ValueError) as error:
            raise PfpError(f"model.vae.source={self._source} is no AutoencoderKL in safetensors: {error}") from error

        channels = vae.config.latent_channels
        shrink = 2 ** (len(vae.config.block_out_channels) - 1)
        if self.shape != (channels, self._size / shrink, self._size / shrink):
            raise PfpError(
                f"{self._source} needs model.vae.channels={channels} and model.vae.shrink={shrink}, and a "
                "model.frame_size that is a multiple of that."
            )
        if self.vae_checksum and abs(_checksum(vae) / float(self.vae_checksum) - 1) > _CHECKSUM_TOLERANCE:
            raise PfpError(f"The weights of {self._source} are not those that this model was trained with.")
        return vae.eval().requires_grad_(False)


def _checksum(vae: nn.Module) -> float:
    return sum(float(weights.cpu().double().abs().sum()) for weights in vae.parameters())


def resize(images: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize (..., c, h, w) images to a height and width."""
    flat = rearrange(images, "... c h w -> (...) c h w")
    with antialiasing_for(images.device):
        resized = interpolate(flat, size, mode="bilinear", antialias=True)
    return resized.reshape(*images.shape[:-2], *size)
