"""Reconstruction metrics of decoded frames."""

from functools import cached_property
from typing import Any

from einops import rearrange
from torch import Tensor
from torchmetrics.functional import mean_absolute_error, mean_squared_error
from torchmetrics.functional.image import peak_signal_noise_ratio, structural_similarity_index_measure

from pfp.core.errors import PfpError, require_choice
from pfp.tensors.precision import exact_float32

_MAX_PSNR = 100  # In dB. That of a perfect image is infinite.


class ImageMetrics:
    """L1, MSE, PSNR, SSIM and, if asked for, LPIPS. It is not a Module, so LPIPS's network stays out of checkpoints.

    Args:
        lpips: LPIPS's network, `vgg`, `alex` or `squeeze`, whose weights torchvision downloads. None leaves it out.
    """

    def __init__(self, lpips: str | None) -> None:
        self._lpips = lpips
        self.names = ["l1", "mse", "psnr", "ssim"]
        if lpips:
            require_choice("model.lpips", lpips, ("vgg", "alex", "squeeze"))
            self.names.append("lpips")

    @cached_property
    def perceptual(self) -> Any:
        """LPIPS's network, or None. Its weights are downloaded when it is first asked for."""
        if self._lpips is None:
            return None
        from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

        try:
            return LearnedPerceptualImagePatchSimilarity(self._lpips, normalize=True).net  # type: ignore[arg-type]
        except OSError as error:
            raise PfpError(
                f"model.lpips={self._lpips} needs torchvision's weights, which cannot be had ({error}). Put them in "
                "$TORCH_HOME/hub/checkpoints, or set model.lpips=null."
            ) from error

    @exact_float32()  # SSIM takes small differences of convolved squares.
    def __call__(self, decoded: Tensor, true: Tensor) -> dict[str, Tensor]:
        """Compare images.

        Args:
            decoded, true: (b, ..., 3, h, w) from 0 to 1.

        Returns:
            For each of `names`, the (b,) mean over each sample's images.
        """
        batch_size = len(true)
        scores = self._score_each_image(_as_image_list(decoded), _as_image_list(true))
        return {name: scores[name].reshape(batch_size, -1).mean(dim=1) for name in self.names}

    def _score_each_image(self, decoded: Tensor, true: Tensor) -> dict[str, Any]:
        # torchmetrics gives a mean error for each column.
        decoded_columns = rearrange(decoded, "image c h w -> (c h w) image").contiguous()
        true_columns = rearrange(true, "image c h w -> (c h w) image").contiguous()
        psnr = peak_signal_noise_ratio(decoded, true, data_range=1.0, reduction="none", dim=(1, 2, 3))
        scores = {
            "l1": mean_absolute_error(decoded_columns, true_columns, num_outputs=len(true)),
            "mse": mean_squared_error(decoded_columns, true_columns, num_outputs=len(true)),
            "psnr": psnr.clamp(max=_MAX_PSNR),
            "ssim": structural_similarity_index_measure(decoded, true, data_range=1.0, reduction="none"),
        }
        if self.perceptual is not None:
            scores["lpips"] = self.perceptual.to(decoded.device)(decoded, true, normalize=True)
        return scores


def _as_image_list(images: Tensor) -> Tensor:
    return rearrange(images.float().clamp(0, 1), "... c h w -> (...) c h w").contiguous()
