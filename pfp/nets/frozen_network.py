"""Pretrained vision networks from Hugging Face's transformers, which pfp never trains."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from einops import rearrange, reduce, repeat
from torch import Tensor
from torch.nn.functional import interpolate

from pfp.core import local_paths
from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.storage import read_json
from pfp.nets.frozen_weights import FrozenWeights
from pfp.nets.pretrained import WEIGHTS_FILE, fetch
from pfp.processing.images import standardize
from pfp.tensors.devices import antialiasing_for
from pfp.tensors.precision import exact_float32

_PREPROCESSING_FILES = ("preprocessor_config.json", "video_preprocessor_config.json")
_UNUSED_SETTINGS = ("id2label", "label2id", "_name_or_path")
_UNSAFE_SETTING_PREFIXES = ("_", "attn_", "auto_")  # Such settings can name code for transformers to fetch.
SUMMARY_TOKENS = 2  # The class token and the mean, which `every_token` puts before the patches.
_RESNET_STRIDE = 32  # The pixels that one cell of a ResNet's last feature map spans, which serves as its patch size.


@dataclass(frozen=True)
class _Family:
    """How to build and call one of transformers' architectures."""

    class_name: str
    has_class_token: bool
    constructor_options: Mapping[str, Any] = field(default_factory=dict)
    forward_options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def model_class(self) -> Any:
        import transformers  # Slow to import, and only some backbones need it.

        return getattr(transformers, self.class_name)


# By the `model_type` in a repository's config.json.
_FAMILIES = {
    "dinov2": _Family("Dinov2Model", has_class_token=True),
    "dinov2_with_registers": _Family("Dinov2WithRegistersModel", has_class_token=True),
    "dinov3_vit": _Family("DINOv3ViTModel", has_class_token=True),
    "siglip_vision_model": _Family(
        "SiglipVisionModel", has_class_token=False, forward_options={"interpolate_pos_encoding": True}
    ),
    "vit": _Family(
        "ViTModel",
        has_class_token=True,
        constructor_options={"add_pooling_layer": False},
        forward_options={"interpolate_pos_encoding": True},
    ),
    "vjepa2": _Family("VJEPA2Model", has_class_token=False, forward_options={"skip_predictor": True}),
    "resnet": _Family("ResNetModel", has_class_token=False),
}


@dataclass(frozen=True)
class Identity:
    """What a run stores of a pretrained network: enough to build it without its source, and to know its weights again.

    Attributes:
        architecture: The settings of transformers' config.
        mean, spread: By channel, what the network's images are standardised with.
        revision: The repository's commit, or None for a local folder.
        sha256: The digest of the weights file.
    """

    architecture: dict[str, Any]
    mean: list[float]
    spread: list[float]
    revision: str | None
    sha256: str


def identify(source: str, revision: str | None) -> dict[str, Any]:
    """Read the `Identity` of a Hugging Face repository or a local folder, as the plain dict that a config holds."""
    weights_file = fetch(source, WEIGHTS_FILE, revision)
    is_local = Path(source).expanduser().exists()
    commit = None if is_local else weights_file.parent.name  # The hub's cache has a folder for each commit.
    architecture = _read_architecture(source, commit)
    preprocessing = _read_preprocessing(source, commit)
    identity = Identity(
        architecture=architecture,
        mean=preprocessing["image_mean"],
        spread=preprocessing["image_std"],
        revision=commit,
        sha256=_sha256(weights_file),
    )
    return asdict(identity)


def _read_architecture(source: str, commit: str | None) -> dict[str, Any]:
    """Read the vision network's settings, with transformers' defaults filled in."""
    config = read_json(fetch(source, "config.json", commit))
    if config.get("model_type") == "siglip":  # Its text tower is left out.
        config = {**config.get("vision_config", {}), "model_type": "siglip_vision_model"}
    require_choice(f"The model_type of {source}", config.get("model_type"), _FAMILIES)
    config_class = _FAMILIES[config["model_type"]].model_class.config_class
    settings = config_class(**config).to_dict()
    return {key: setting for key, setting in settings.items() if key not in _UNUSED_SETTINGS}


def _read_preprocessing(source: str, commit: str | None) -> dict[str, Any]:
    for name in _PREPROCESSING_FILES:
        try:
            return read_json(fetch(source, name, commit))
        except PfpError:
            continue
    raise PfpError(f"{source} has no {_PREPROCESSING_FILES[0]}, which says how its images are scaled.")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _with_pixel_range(identity: Identity, pixel_range: Sequence[float]) -> Identity:
    """Give it the statistics by which pixels from 0 to 1 are standardised onto this range."""
    match pixel_range:
        case [int() | float() as black, int() | float() as white] if 0 < white - black < math.inf:
            return replace(identity, mean=[-black / (white - black)] * 3, spread=[1 / (white - black)] * 3)
    raise PfpError(f"backbone.pixel_range must be null or two rising numbers, such as [-1,1], but is {pixel_range!r}.")


class FrozenNetwork(FrozenWeights):
    """A pretrained network from images to tokens.

    Args:
        source: A Hugging Face repository or a folder.
        identity: What `identify` returned for it.
        tokens: Which tokens it returns: every `patch`, their `mean`, or the class token `cls`.
        resolution: The side that images are resized to, in pixels.
        grid: Average the patches down to this many a side.
        pixel_range: The values that black and white are given as. None standardises images as the source says.

    Attributes:
        shape: (token, d) of one image.
        shape_of_every_token: Likewise, before `select`.
    """

    def __init__(
        self,
        source: str,
        identity: Mapping[str, Any],
        tokens: str,
        resolution: int,
        grid: int | None = None,
        pixel_range: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.source = source
        self.identity = Identity(**identity)
        if pixel_range is not None:
            self.identity = _with_pixel_range(self.identity, pixel_range)
        self._token_kind = tokens
        self._resolution = resolution
        self._grid = grid

        architecture = self.identity.architecture
        self._model_type = architecture["model_type"]
        require_choice("The backbone's model_type", self._model_type, _FAMILIES)
        self._family = _FAMILIES[self._model_type]
        require_choice("backbone.tokens", tokens, ("patch", "cls", "mean"))
        if tokens == "cls" and not self._family.has_class_token:
            raise PfpError(f"{source} has no class token. Set backbone.tokens to patch or mean.")

        patch = architecture.get("patch_size", _RESNET_STRIDE)
        require_count("backbone.resolution", resolution, minimum=patch)
        if resolution % patch:
            raise PfpError(
                f"backbone.resolution={resolution} must be a multiple of the patch size of {source}, {patch}."
            )
        self._n_patches = (resolution // patch) ** 2
        if grid is not None:
            require_count("backbone.grid", grid)
            if tokens != "patch" or (resolution // patch) % grid:
                raise PfpError(
                    f"backbone.grid={grid} needs backbone.tokens=patch, and must divide the {resolution // patch} "
                    f"patches a side that backbone.resolution={resolution} gives."
                )
        n_kept_patches = grid**2 if grid else self._n_patches
        n_tokens = n_kept_patches if tokens == "patch" else 1
        feature_size = architecture.get("hidden_size") or architecture["hidden_sizes"][-1]
        self.shape = (n_tokens, feature_size)
        self.shape_of_every_token = (SUMMARY_TOKENS + self._n_patches, feature_size)

    @property
    def fingerprint(self) -> str:
        """Everything that decides what `every_token` returns, for the cache to name that by."""
        identity = self.identity
        return repr((identity.sha256, identity.mean, identity.spread, self._resolution))

    @property
    def selection(self) -> tuple[str, int | None]:
        """Everything that decides what `select` keeps."""
        return self._token_kind, self._grid

    @property
    def keeps_every_patch(self) -> bool:
        return self.selection == ("patch", None)

    def forward(self, images: Tensor) -> Tensor:
        """Encode images as the chosen tokens, (b, *shape). The argument is that of `every_token`."""
        return self.select(self.every_token(images))

    @torch.no_grad()
    def every_token(self, images: Tensor, in_bf16: bool = False) -> Tensor:
        """Encode images as their class token, the mean of their patch tokens, and then those patch tokens.

        Args:
            images: (b, 3, h, w) from 0 to 1. A video network also takes clips (b, clip, 3, h, w), and returns the
                tokens of each clip's end.
            in_bf16: Whether to compute in bf16, and not in float32.

        Returns:
            (b, token, d) in half precision, as the cache holds them. Without a class token, the first is of no use.
        """
        net = self.network.to(images.device)
        with exact_float32(), antialiasing_for(images.device):
            pixels = self._preprocess(images)
            with torch.autocast(images.device.type, torch.bfloat16) if in_bf16 else nullcontext():
                all_tokens = self._all_tokens(net, pixels).float()
        # The class token comes first, then any registers, then the patches.
        patches = all_tokens[:, -self._n_patches :]
        return torch.cat([all_tokens[:, :1], reduce(patches, "b token d -> b 1 d", "mean"), patches], dim=1).half()

    def select(self, every_token: Tensor) -> Tensor:
        """Keep the chosen tokens of (..., token, d), which `every_token` returned."""
        class_token, mean, patches = every_token.split([1, 1, self._n_patches], dim=-2)
        if self._token_kind != "patch":
            return class_token if self._token_kind == "cls" else mean
        if self._grid is None:
            return patches
        cell = math.isqrt(self._n_patches) // self._grid
        pattern = "... (row cell_row column cell_column) d -> ... (row column) d"
        return reduce(patches.float(), pattern, "mean", row=self._grid, cell_row=cell, cell_column=cell).half()

    def _preprocess(self, images: Tensor) -> Tensor:
        """Resize and standardise (..., 3, h, w) images."""
        size = (self._resolution, self._resolution)
        resized = interpolate(images.flatten(0, -4).float(), size, mode="bicubic", antialias=True)
        pixels = standardize(resized.clamp(0, 1), self.identity.mean, self.identity.spread)
        return pixels.unflatten(0, images.shape[:-3])

    def _all_tokens(self, net: Any, pixels: Tensor) -> Tensor:
        if self._model_type == "vjepa2" and pixels.ndim == 4:
            # It reads only clips, so a lone frame stands still for the shortest one.
            pixels = repeat(pixels, "b c h w -> b clip c h w", clip=self.identity.architecture["tubelet_size"])
        hidden = net(pixels, **self._family.forward_options).last_hidden_state
        if self._model_type == "resnet":
            return rearrange(hidden, "b d h w -> b (h w) d")
        return hidden

    def _build_untrained(self) -> Any:
        return self._family.model_class(self._config(), **self._family.constructor_options)

    def _load_from_source(self) -> Any:
        import transformers

        if local_paths.is_stand_in(self.source):
            raise PfpError("The frozen backbone came from a local folder that only its run's folder names.")
        weights_file = fetch(self.source, WEIGHTS_FILE, self.identity.revision)
        if _sha256(weights_file) != self.identity.sha256:
            raise PfpError(f"{self.source} no longer holds the weights that this model was trained on.")
        config = self._config()
        transformers.logging.set_verbosity_error()  # It would list the heads and text towers that it leaves out.
        transformers.logging.disable_progress_bar()
        net, report = self._family.model_class.from_pretrained(
            weights_file.parent,
            config=config,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
            **self._family.constructor_options,
        )
        missing = sorted(report["missing_keys"])
        if missing:
            raise PfpError(f"{self.source} lacks {len(missing)} of its model's tensors, such as {missing[0]}.")
        return net

    def _config(self) -> Any:
        """Build transformers' config from the stored settings that are safe."""
        stored = self.identity.architecture
        settings = {key: stored[key] for key in stored if not key.startswith(_UNSAFE_SETTING_PREFIXES)}
        return self._family.model_class.config_class(**settings)
