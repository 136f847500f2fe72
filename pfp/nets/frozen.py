"""Pretrained vision networks from Hugging Face's transformers, which are never trained here."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.storage import read_json
from pfp.nets.pretrained import fetch
from pfp.tensors.devices import antialiasing_for
from pfp.tensors.precision import exact_float32

_PREPROCESSING_FILES = ("preprocessor_config.json", "video_preprocessor_config.json")
_RESNET_STRIDE = 32


@dataclass(frozen=True)
class _Family:
    model_class: str
    has_class_token: bool
    options: Mapping[str, Any] = field(default_factory=dict)  # Of its constructor.


_FAMILIES = {
    "dinov2": _Family("Dinov2Model", True),
    "dinov2_with_registers": _Family("Dinov2WithRegistersModel", True),
    "dinov3_vit": _Family("DINOv3ViTModel", True),
    "siglip_vision_model": _Family("SiglipVisionModel", False),
    "vit": _Family("ViTModel", True, {"add_pooling_layer": False}),
    "vjepa2": _Family("VJEPA2Model", False),
    "resnet": _Family("ResNetModel", False),
}


@dataclass(frozen=True)
class Identity:
    """All that builds a network without its source, and a digest of the source's weights file."""

    architecture: dict[str, Any]
    mean: list[float]
    spread: list[float]
    revision: str | None
    sha256: str


def identify(source: str, revision: str | None) -> dict[str, Any]:
    """The `Identity` of a Hugging Face repository or a local folder."""
    import transformers

    weights = fetch(source, "model.safetensors", revision)
    revision = None if Path(source).expanduser().exists() else weights.parent.name
    stored = read_json(fetch(source, "config.json", revision))
    if stored.get("model_type") == "siglip":
        stored = {**stored.get("vision_config", {}), "model_type": "siglip_vision_model"}
    require_choice(f"The model_type of {source}", stored.get("model_type"), _FAMILIES)
    architecture = getattr(transformers, _FAMILIES[stored["model_type"]].model_class).config_class(**stored).to_dict()
    for name in ("id2label", "label2id", "_name_or_path"):
        architecture.pop(name, None)
    for name in _PREPROCESSING_FILES:
        try:
            scaling = read_json(fetch(source, name, revision))
        except PfpError:
            continue
        with weights.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return asdict(Identity(architecture, scaling["image_mean"], scaling["image_std"], revision, digest))
    raise PfpError(f"{source} has no {_PREPROCESSING_FILES[0]}, which says how its images are scaled.")


class FrozenNetwork:
    """Images to `patch` tokens, their `mean`, or the class token `cls`, at `resolution` pixels a side.

    It is no Module, so checkpoints, optimizers and DDP pass it by. Its weights are read when they are first needed.
    """

    def __init__(self, source: str, identity: Mapping[str, Any], tokens: str, resolution: int) -> None:
        self.source, self.identity, self._tokens, self._resolution = source, Identity(**identity), tokens, resolution
        settings = self.identity.architecture
        self._kind = settings["model_type"]
        require_choice("The backbone's model_type", self._kind, _FAMILIES)
        require_choice("backbone.tokens", tokens, ("patch", "cls", "mean"))
        if tokens == "cls" and not _FAMILIES[self._kind].has_class_token:
            raise PfpError(f"{source} has no class token. Set backbone.tokens to patch or mean.")
        patch = settings.get("patch_size", _RESNET_STRIDE)
        require_count("backbone.resolution", resolution, minimum=patch)
        if resolution % patch:
            raise PfpError(
                f"backbone.resolution={resolution} must be a multiple of the patch size of {source}, {patch}."
            )
        self._patches = (resolution // patch) ** 2
        self.shape = (
            self._patches if tokens == "patch" else 1,
            settings.get("hidden_size") or settings["hidden_sizes"][-1],
        )
        self._net: Any = None

    @property
    def fingerprint(self) -> str:
        """Of what decides its outputs."""
        identity = self.identity
        return repr((identity.sha256, identity.mean, identity.spread, self._tokens, self._resolution))

    def weights(self) -> dict[str, Tensor]:
        return self._loaded().state_dict()

    def assign(self, weights: Mapping[str, Tensor]) -> None:
        """Take these, from `weights`, and never go to the source."""
        kind, config = self._classes()
        with torch.random.fork_rng(devices=[]):
            self._net = kind(config, **_FAMILIES[self._kind].options).eval().requires_grad_(False)
        self._net.load_state_dict(weights)

    def _classes(self) -> tuple[Any, Any]:
        import transformers

        kind = getattr(transformers, _FAMILIES[self._kind].model_class)
        # Only plain settings: some others name code to fetch.
        settings = {
            key: value
            for key, value in self.identity.architecture.items()
            if not key.startswith(("_", "attn_", "auto_"))
        }
        return kind, kind.config_class(**settings)

    def _loaded(self) -> Any:
        if self._net is None:
            import transformers

            file = fetch(self.source, "model.safetensors", self.identity.revision)
            with file.open("rb") as handle:
                if hashlib.file_digest(handle, "sha256").hexdigest() != self.identity.sha256:
                    raise PfpError(f"{self.source} no longer holds the weights that this model was trained on.")
            kind, config = self._classes()
            transformers.logging.set_verbosity_error()  # It lists the heads and text towers that it leaves out.
            transformers.logging.disable_progress_bar()
            with torch.random.fork_rng(devices=[]):
                net, report = kind.from_pretrained(
                    file.parent,
                    config=config,
                    use_safetensors=True,
                    dtype=torch.float32,
                    output_loading_info=True,
                    **_FAMILIES[self._kind].options,
                )
            if missing := sorted(report["missing_keys"]):
                raise PfpError(f"{self.source} lacks {len(missing)} of its model's tensors, such as {missing[0]}.")
            self._net = net.eval().requires_grad_(False)
        return self._net

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """(N, 3, height, width) from 0 to 1 to (N, *shape) in half precision, as the cache holds them.

        A video network also takes clips (N, frames, 3, height, width), and gives the tokens of their ends.
        """
        net = self._loaded().to(images.device)
        with exact_float32(), antialiasing_for(images.device):
            pixels = interpolate(images.flatten(0, -4).float(), (self._resolution,) * 2, mode="bicubic", antialias=True)
            mean, spread = (pixels.new_tensor(own)[:, None, None] for own in (self.identity.mean, self.identity.spread))
            hidden = self._hidden(net, ((pixels.clamp(0, 1) - mean) / spread).unflatten(0, images.shape[:-3]))
        # The class token comes first, then any registers, then the patches.
        patches = hidden[:, -self._patches :]
        return {"patch": patches, "cls": hidden[:, :1], "mean": patches.mean(dim=1, keepdim=True)}[self._tokens].half()

    def _hidden(self, net: Any, pixels: Tensor) -> Tensor:
        if self._kind == "resnet":
            return net(pixels).last_hidden_state.flatten(2).mT
        if self._kind == "vjepa2":  # It reads clips, so a lone frame stands still for the shortest one.
            length = self.identity.architecture["tubelet_size"]
            return net(
                pixels if pixels.ndim == 5 else pixels[:, None].expand(-1, length, -1, -1, -1), skip_predictor=True
            ).last_hidden_state
        options = {"interpolate_pos_encoding": True} if self._kind in ("siglip_vision_model", "vit") else {}
        return net(pixels, **options).last_hidden_state
