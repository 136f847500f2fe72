"""How like the true frames the decoded ones are."""

from functools import cached_property
from typing import Any

from torch import Tensor
from torchmetrics.functional import mean_absolute_error, mean_squared_error
from torchmetrics.functional.image import peak_signal_noise_ratio, structural_similarity_index_measure

from pfp.core.errors import PfpError, require_choice
from pfp.tensors.precision import exact_float32


class ImageMetrics:
    """It is no Module, so that LPIPS's network stays out of checkpoints. torchvision downloads that one's weights."""

    def __init__(self, lpips: str | None) -> None:
        require_choice("model.lpips", lpips or "vgg", ("vgg", "alex", "squeeze"))
        self._lpips, self.names = lpips, ["l1", "mse", "psnr", "ssim", *(["lpips"] if lpips else [])]

    @cached_property
    def perceptual(self) -> Any:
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
        """(B, ..., 3, height, width) from 0 to 1, to each metric's (B,) mean over the images of a sample."""
        first, second = (own.float().clamp(0, 1).flatten(0, -4).contiguous() for own in (decoded, true))
        columns = first.flatten(1).T.contiguous(), second.flatten(1).T.contiguous()
        values: list[Any] = [
            mean_absolute_error(*columns, num_outputs=len(first)),
            mean_squared_error(*columns, num_outputs=len(first)),
            peak_signal_noise_ratio(first, second, 1.0, reduction="none", dim=(1, 2, 3)).clamp(max=100),
            structural_similarity_index_measure(first, second, data_range=1.0, reduction="none"),
        ]
        if self.perceptual is not None:
            values.append(self.perceptual.to(first.device)(first, second, normalize=True))
        return {name: own.reshape(len(true), -1).mean(dim=1) for name, own in zip(self.names, values, strict=True)}
