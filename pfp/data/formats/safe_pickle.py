"""Arrays from `.pth` and `.pkl` files, without torch and without running anything that the file names.

Each name that a tensor's or an array's pickle needs is answered by a stand-in below. Any other name is refused.
"""

import pickle
import struct
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError

_STORAGES = {
    "Double": "f8",
    "Float": "f4",
    "Half": "f2",
    "Long": "i8",
    "Int": "i4",
    "Short": "i2",
    "Char": "i1",
    "Byte": "u1",
    "Bool": "?",
}


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "fiub":
            raise ValueError(f"it holds {self.dtype}, not numbers")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    values: NDArray

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple) -> None:
        _, shape, dtype, is_fortran, content = state
        self.values = _from_buffer(content, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(content: bytes, dtype: _Dtype, shape: tuple[int, ...] = (), order: Any = "C") -> NDArray:
    return np.frombuffer(content, dtype.dtype).reshape(shape, order=order)


def _tensor(storage: NDArray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object) -> NDArray:
    size = storage.itemsize  # NumPy checks that the view stays inside the buffer.
    return np.ndarray(shape, storage.dtype, storage, offset * size, [stride * size for stride in strides])


_STAND_INS = {
    "torch._utils._rebuild_tensor_v2": _tensor,
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, content: _from_buffer(content, dtype),
    "numpy.core.numeric._frombuffer": _from_buffer,
    **{f"torch.{name}Storage": code for name, code in _STORAGES.items()},
}


class _ArraysOnly(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], file: Path, archive: zipfile.ZipFile | None = None, folder: str = "") -> None:
        super().__init__(stream)
        self._file, self._archive, self._folder = file, archive, folder

    def find_class(self, module: str, name: str) -> Any:
        known_as = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if known_as not in _STAND_INS:
            raise PfpError(f"{self._file} holds a pickled {module}.{name}. pfp loads only plain tensors and arrays.")
        return _STAND_INS[known_as]

    def persistent_load(self, reference: Any) -> NDArray:
        """A tensor's storage, mapped from where it lies in the archive."""
        _, code, key, _, count = reference
        assert self._archive is not None
        dtype, entry = _Dtype(code).dtype, self._archive.getinfo(f"{self._folder}data/{key}")
        if entry.compress_type != zipfile.ZIP_STORED or count == 0:
            return np.frombuffer(self._archive.read(entry), dtype)
        with self._file.open("rb") as handle:
            handle.seek(entry.header_offset + 26)  # Two lengths end the 30 bytes of a zip entry's header.
            start = entry.header_offset + 30 + sum(struct.unpack("<HH", handle.read(4)))
        return np.memmap(self._file, dtype, "r", start, (entry.file_size // dtype.itemsize,))


def load_array(file: Path) -> NDArray:
    """The tensor, array or list of numbers in a `.npy` file, a `torch.save` file or a plain pickle."""
    if file.suffix == ".npy":
        return np.load(file, mmap_mode="r", allow_pickle=False)
    with file.open("rb") as handle:
        if handle.read(2) != b"PK":
            handle.seek(0)
            loaded = _ArraysOnly(handle, file).load()
            if isinstance(loaded, int):  # The old format starts with a pickled magic number.
                raise PfpError(f"{file} is in the format of torch before 1.6. Save it again with a newer torch.")
            return np.asarray(_unwrapped(loaded))
    with zipfile.ZipFile(file) as archive:
        name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
        with archive.open(name) as stream:
            return np.asarray(_unwrapped(_ArraysOnly(stream, file, archive, name.removesuffix("data.pkl")).load()))


def _unwrapped(loaded: Any) -> Any:
    if isinstance(loaded, list | tuple):
        return [_unwrapped(item) for item in loaded]
    return loaded.values if isinstance(loaded, _Array) else loaded
