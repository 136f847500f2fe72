"""Arrays from `.pth` and `.pkl` files, without torch and without running anything that the file names.

A pickle names the functions that rebuild its objects. Each name that a tensor or an array needs is answered by a
stand-in below, and any other name is refused. `torch.load(weights_only=True)` would import torch, which pfp's data
layer must not, and refuses the NumPy arrays that some of these datasets hold.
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

_ZIP_SIGNATURE = b"PK"
# The fixed start of a zip entry. It ends with the lengths of the entry's name and extra field, which follow it.
_ZIP_ENTRY_HEADER = struct.Struct("<26xHH")
_DTYPE_OF_STORAGE = {
    "torch.DoubleStorage": "f8",
    "torch.FloatStorage": "f4",
    "torch.HalfStorage": "f2",
    "torch.LongStorage": "i8",
    "torch.IntStorage": "i4",
    "torch.ShortStorage": "i2",
    "torch.CharStorage": "i1",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "?",
}


class _PickledDtype:
    """The stand-in for `numpy.dtype`. It admits only numbers, since an array of objects could hold anything."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "fiub":
            raise ValueError(f"it holds {self.dtype}, not numbers")

    def __setstate__(self, state: tuple) -> None:
        byte_order = state[1]
        self.dtype = self.dtype.newbyteorder(byte_order)


class _PickledArray:
    """The stand-in for `numpy.ndarray`, which a pickle first creates empty and then fills."""

    array: NDArray

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple) -> None:
        _version, shape, dtype, is_fortran, content = state
        self.array = _rebuild_array(content, dtype, shape, order="F" if is_fortran else "C")


def _rebuild_array(content: bytes, dtype: _PickledDtype, shape: tuple[int, ...], order: Any) -> NDArray:
    return np.frombuffer(content, dtype.dtype).reshape(shape, order=order)


def _rebuild_scalar(dtype: _PickledDtype, content: bytes) -> NDArray:
    return _rebuild_array(content, dtype, shape=(), order="C")


def _rebuild_bytes(text: str, _encoding: str) -> bytes:
    return text.encode("latin-1")


def _rebuild_tensor(
    storage: NDArray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object
) -> NDArray:
    """View a flat `storage` as a tensor. torch counts `offset` and `strides` in elements, and NumPy in bytes."""
    byte_offset = offset * storage.itemsize
    byte_strides = [stride * storage.itemsize for stride in strides]
    # NumPy checks that the view stays inside the buffer.
    return np.ndarray(shape, storage.dtype, buffer=storage, offset=byte_offset, strides=byte_strides)


_STAND_INS = {
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": _rebuild_bytes,
    "numpy.dtype": _PickledDtype,
    "numpy.ndarray": _PickledArray,
    "numpy.core.multiarray._reconstruct": _PickledArray,
    "numpy.core.multiarray.scalar": _rebuild_scalar,
    "numpy.core.numeric._frombuffer": _rebuild_array,
    **_DTYPE_OF_STORAGE,
}


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that knows only the stand-ins. `file` is named in its errors."""

    def __init__(self, stream: IO[bytes], file: Path) -> None:
        super().__init__(stream)
        self._file = file

    def find_class(self, module: str, name: str) -> Any:
        numpy_1_module = module.replace("numpy._core", "numpy.core")
        full_name = f"{numpy_1_module}.{name}"
        if full_name not in _STAND_INS:
            raise PfpError(f"{self._file} holds a pickled {module}.{name}. pfp loads only plain tensors and arrays.")
        return _STAND_INS[full_name]


class _TorchUnpickler(_ArrayUnpickler):
    """The unpickler for the zip `archive` that `torch.save` writes, whose tensors lie in `{folder}data/`."""

    def __init__(self, stream: IO[bytes], file: Path, archive: zipfile.ZipFile, folder: str) -> None:
        super().__init__(stream, file)
        self._archive = archive
        self._folder = folder

    def persistent_load(self, reference: Any) -> NDArray:
        """Return a tensor's flat storage, memory-mapped from where it lies in the archive if it can be."""
        _tag, dtype_code, storage_name, _device, element_count = reference
        dtype = _PickledDtype(dtype_code).dtype
        entry = self._archive.getinfo(f"{self._folder}data/{storage_name}")
        if entry.compress_type != zipfile.ZIP_STORED or element_count == 0:
            return np.frombuffer(self._archive.read(entry), dtype)
        shape = (entry.file_size // dtype.itemsize,)
        return np.memmap(self._file, dtype, mode="r", offset=content_offset(self._file, entry), shape=shape)


def content_offset(file: Path, entry: zipfile.ZipInfo) -> int:
    """Find the byte of the zip `file` at which an entry's content starts, which zipfile does not tell."""
    with file.open("rb") as handle:
        handle.seek(entry.header_offset)
        name_length, extra_length = _ZIP_ENTRY_HEADER.unpack(handle.read(_ZIP_ENTRY_HEADER.size))
    return entry.header_offset + _ZIP_ENTRY_HEADER.size + name_length + extra_length


def load_array(file: Path) -> NDArray:
    """Load the tensor, array or list of numbers in a `.npy` file, a `torch.save` file or a plain pickle."""
    if file.suffix == ".npy":
        return np.load(file, mmap_mode="r", allow_pickle=False)
    with file.open("rb") as handle:
        is_zip = handle.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
    loaded = _load_torch_archive(file) if is_zip else _load_plain_pickle(file)
    return np.asarray(_unwrap_arrays(loaded))


def _load_torch_archive(file: Path) -> Any:
    with zipfile.ZipFile(file) as archive:
        pickle_name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
        folder = pickle_name.removesuffix("data.pkl")
        with archive.open(pickle_name) as stream:
            return _TorchUnpickler(stream, file, archive, folder).load()


def _load_plain_pickle(file: Path) -> Any:
    with file.open("rb") as stream:
        loaded = _ArrayUnpickler(stream, file).load()
    if isinstance(loaded, int):  # torch's old format starts with a pickled magic number.
        raise PfpError(f"{file} is in the format of torch before 1.6. Save it again with a newer torch.")
    return loaded


def _unwrap_arrays(loaded: Any) -> Any:
    if isinstance(loaded, list | tuple):
        return [_unwrap_arrays(element) for element in loaded]
    if isinstance(loaded, _PickledArray):
        return loaded.array
    return loaded
