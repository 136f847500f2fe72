"""Reading a `torch.save` file of another project without running anything that it names.

Such a file holds objects beside its tensors, such as an OmegaConf config, so `torch.load(weights_only=True)` refuses
it. Here only tensors and plain containers are rebuilt. Every other class or function becomes `_Inert`.
"""

import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pfp.core.errors import PfpError
from pfp.data.formats.safe_pickle import _TorchUnpickler

_BFLOAT16 = "torch.BFloat16Storage"


class _Inert:
    """Stands in for any object, class or function. It accepts what a pickle does to it, and keeps only its state."""

    state: Any = None

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __call__(self, *_: object) -> "_Inert":
        return _Inert()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def extend(self, items: object) -> None:
        pass


class _CheckpointUnpickler(_TorchUnpickler):
    def persistent_load(self, reference: Any) -> NDArray:
        """NumPy has no bfloat16, which is the upper half of a float32."""
        tag, dtype_code, *place = reference
        if dtype_code != _BFLOAT16:
            return super().persistent_load(reference)
        halves = super().persistent_load((tag, "u2", *place))
        return (halves.astype(np.uint32) << 16).view(np.float32)

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" == _BFLOAT16:
            return _BFLOAT16
        if module.partition(".")[0] in ("torch", "collections"):
            with suppress(PfpError):
                return super().find_class(module, name)
        return _Inert


def load_checkpoint(file: Path) -> Any:
    """Return the file's content. Its tensors are memory-mapped arrays, so an optimizer's state is never loaded."""
    if not zipfile.is_zipfile(file):
        raise PfpError(f"{file} is cut off, or was not written by torch.save. Download it again, and unpack it.")
    try:
        with zipfile.ZipFile(file) as archive:
            pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            if not pickles:
                raise PfpError(f"{file} is a zip archive, and no checkpoint. Unpack it, and name the one inside.")
            if damaged_entry := archive.testzip():
                raise zipfile.BadZipFile(f"bad checksum in {damaged_entry}")
            with archive.open(pickles[0]) as stream:
                return _CheckpointUnpickler(stream, file, archive, pickles[0].removesuffix("data.pkl")).load()
    except PfpError:
        raise
    except Exception as error:  # zipfile and pickle raise many kinds for a damaged file.
        raise PfpError(f"{file} is damaged ({type(error).__name__}: {error}). Download it again.") from error


def entry_of(content: Any, *keys: str) -> Any:
    """Follow `keys` through nested dicts. Return None where they lead nowhere."""
    for key in keys:
        content = content.get(key) if isinstance(content, Mapping) else None
    return content


def as_tensors(state_dict: Mapping[str, Any], file: Path) -> dict[str, Tensor]:
    """Copy a loaded state dict into memory, with its floats as float32."""
    tensors = {}
    for name, array in state_dict.items():
        if not isinstance(array, np.ndarray) or np.isnan(array).any() or (np.isinf(array).any() and not _is_mask(name)):
            raise PfpError(f"In {file}, {name} is no tensor, or holds NaN or infinity.")
        tensors[str(name)] = torch.from_numpy(np.array(array, np.float32 if array.dtype.kind == "f" else None))
    return tensors


def _is_mask(name: str) -> bool:
    """An attention mask hides a token with minus infinity."""
    return str(name).endswith("mask")


def plain_config(node: Any) -> Any:
    """Turn a loaded OmegaConf config into dicts and lists. Its interpolations stay text."""
    if isinstance(node, _Inert):
        state = node.state if isinstance(node.state, dict) else {}
        return plain_config(state.get("_content", state.get("_val")))
    if isinstance(node, dict):
        return {key: plain_config(child) for key, child in node.items()}
    return [plain_config(child) for child in node] if isinstance(node, list) else node
