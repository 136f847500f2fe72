"""Other people's weights, as safetensors, which hold no code."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pfp.errors import PfpError

_FILE = "model.safetensors"


def read_weights(source: str) -> dict[str, Tensor]:
    """From a file, a folder, or else the Hugging Face repository of this name."""
    path = Path(source).expanduser()
    try:
        if not path.exists():
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(source, _FILE))
        return load_file(path / _FILE if path.is_dir() else path)
    except SafetensorError as error:
        raise PfpError(f"{path} is not a safetensors file, or is damaged ({error}).") from error
    except Exception as error:  # The hub's client has many kinds, and long messages.
        raise PfpError(
            f"Cannot get the pretrained weights {source!r}, as a path or from Hugging Face ({type(error).__name__}). "
            f"Check the name, or download its {_FILE} elsewhere and give that file's path."
        ) from error
