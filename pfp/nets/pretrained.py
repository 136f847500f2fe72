"""Finding and reading pretrained weights. Only safetensors files are read, because they hold no code."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pfp.core import hub_calls
from pfp.core.errors import PfpError

WEIGHTS_FILE = "model.safetensors"


def fetch(source: str, name: str, revision: str | None = None) -> Path:
    """Find the file `name` in the folder `source`, or else download it from the Hugging Face repository `source`."""
    folder = Path(source).expanduser()
    if folder.exists():
        if not (folder / name).is_file():
            raise PfpError(f"{folder} is no folder with a {name}.")
        return folder / name

    from huggingface_hub import hf_hub_download

    try:
        return Path(hub_calls.download(lambda: hf_hub_download(source, name, revision=revision), source))
    except Exception as error:  # The hub's client raises many kinds of error, with long messages.
        raise PfpError(
            f"Cannot get {name} of {source!r}, as a folder or from Hugging Face ({hub_calls.cause_of(error)}). Check "
            "the name and, for a gated model, your login; or download it elsewhere and give its folder."
        ) from error


def read_weights(source: str) -> dict[str, Tensor]:
    """Read the tensors of a safetensors file, a folder or a Hugging Face repository, by name."""
    path = Path(source).expanduser()
    if not path.is_file():
        path = fetch(source, WEIGHTS_FILE)
    try:
        return load_file(path)
    except SafetensorError as error:
        raise PfpError(f"{path} is not a safetensors file, or is damaged ({error}).") from error
