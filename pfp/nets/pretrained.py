"""Other people's weights, as safetensors, which hold no code."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pfp.core.errors import PfpError


def fetch(source: str, name: str, revision: str | None = None) -> Path:
    """The file `name` in the folder `source`, or else in the Hugging Face repository that is called so."""
    folder = Path(source).expanduser()
    if folder.exists():
        if not (folder / name).is_file():
            raise PfpError(f"{folder} is no folder with a {name}.")
        return folder / name
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, name, revision=revision))
    except Exception as error:  # The hub's client has many kinds, and long messages.
        raise PfpError(
            f"Cannot get {name} of {source!r}, as a folder or from Hugging Face ({type(error).__name__}). Check the "
            "name and, for a gated model, your login; or download it elsewhere and give its folder."
        ) from error


def read_weights(source: str) -> dict[str, Tensor]:
    """From a file, a folder or a repository."""
    path = Path(source).expanduser()
    path = path if path.is_file() else fetch(source, "model.safetensors")
    try:
        return load_file(path)
    except SafetensorError as error:
        raise PfpError(f"{path} is not a safetensors file, or is damaged ({error}).") from error
