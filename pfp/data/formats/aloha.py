"""ACT's and ALOHA's HDF5: each episode is a file `episode_N.hdf5`, with `action` and a group `observations`.

A camera is stored as (step, h, w, 3) RGB, or as one JPEG for each step, padded with zeros to the longest.
"""

import io
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pfp.core.errors import PfpError
from pfp.core.limits import why_too_large
from pfp.data.episodes import Column, Episodes, ReadOptions, RecordingError, explain_failure, opening
from pfp.data.formats import DEPTH_MODES, hdf5_files
from pfp.data.formats.hdf5 import open_hdf5
from pfp.data.formats.robomimic_file import demo_arrays, plain_attributes
from pfp.data.numbering import last_number_in, numbers_from_names

_CAMERAS = "observations/images/"
_OBSERVATIONS = "observations/"
# The length of each JPEG, by camera in an order that the file does not record. A JPEG marks its end itself.
_JPEG_LENGTHS = "compress_len"
_JPEG_START = b"\xff\xd8\xff"
_JPEG_END = b"\xff\xd9"
_PNG_START = b"\x89PNG"
_RATE_ATTRIBUTES = ("fps", "frame_rate")  # ALOHA's own recorder writes neither.
_STORAGE_ATTRIBUTES = ("compress",)


class AlohaEpisodes(Episodes):
    """The episodes of a folder of ACT's or ALOHA's files.

    `observations/images/NAME` and `observations/NAME` are the column `NAME`. A file is open only while it is read,
    since there may be more of them than a process may hold.
    """

    format_name = "ALOHA"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        files = sorted(hdf5_files(path), key=lambda file: last_number_in(file.stem))
        self._files = [files[position] for position in self._choose(numbers_from_names([file.stem for file in files]))]
        self._locations: dict[str, str] = {}  # Of each column, inside a file.
        self._encoded: set[str] = set()  # The columns whose first file holds compressed images.
        self._attributes: list[dict[str, Any]] = []

        lengths = []
        for file in self._files:
            with open_hdf5(file) as hdf5, opening(file):
                arrays = demo_arrays(hdf5)
                lengths.append(_count_steps(file, arrays))
                self._attributes.append(plain_attributes(hdf5))
                self._add_columns(file, arrays, lengths[-1])
        self.lengths = np.array(lengths, dtype=np.int64)

        self.metadata["state_keys"] = ["qpos"]
        self.metadata["not_observed"] = [name for name, location in self._locations.items() if name == location]
        if self.has("base_action"):
            self.metadata["further_actions"] = ["base_action"]
        self.note_rates(_stated_rate(attributes) for attributes in self._attributes)

    def _add_columns(self, file: Path, arrays: Mapping[str, h5py.Dataset], length: int) -> None:
        """Add the arrays that no earlier file had, so that a camera which the first file lacks is not overlooked."""
        short_names = Counter(map(_short_name, arrays))
        for location, array in arrays.items():
            if location == _JPEG_LENGTHS or location in self._locations.values():
                continue
            name = _short_name(location)
            if short_names[name] > 1 or name in self._locations:
                name = location
            self._locations[name] = location
            if location.startswith(_CAMERAS):
                self.declared_cameras.add(name)
            try:
                self.columns[name] = self._describe(name, array, length)
            except RecordingError as error:
                self.unreadable[name] = f"in {file.name}, it {error}"
            except Exception as error:  # Each codec has its own errors for a damaged file.
                self.unreadable[name] = explain_failure(error, [file])

    def _describe(self, name: str, array: h5py.Dataset, length: int) -> Column:
        if len(array) != length:
            raise RecordingError(f"has {len(array)} rows, but the episode has {length} steps")
        is_image_or_missing = name in self.declared_cameras or (length > 0 and _starts_like_an_image(array))
        if not (_holds_bytes(array) and is_image_or_missing):
            return Column(array.shape[1:], array.dtype)
        self._encoded.add(name)
        image = _decode_image(array[0], step=0)
        return Column(image.shape, image.dtype)

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._files[episode]]

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        """Return the attributes of the episode's file, such as `sim`."""
        return {name: value for name, value in self._attributes[episode].items() if name not in _STORAGE_ATTRIBUTES}

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        with open_hdf5(self._files[episode]) as hdf5:
            array = hdf5.get(self._locations[column])
            if array is None:
                raise RecordingError("is missing")
            if len(array) != self.lengths[episode]:
                raise RecordingError(f"has {len(array)} steps, but the episode has {self.lengths[episode]}")
            # A folder may hold both compressed and plain files.
            is_encoded = _holds_bytes(array) and (column in self._encoded or column in self.declared_cameras)
            steps = array[start:stop]
        if not is_encoded:
            return steps
        return np.stack([_decode_image(stored, step) for step, stored in enumerate(steps, start)])

    def _known_as(self, episode: int) -> str:
        return f" ({self._files[episode].name})"


def _short_name(location: str) -> str:
    return location.removeprefix(_CAMERAS).removeprefix(_OBSERVATIONS)


def _count_steps(file: Path, arrays: Mapping[str, h5py.Dataset]) -> int:
    observations = [location for location in arrays if location.startswith(_OBSERVATIONS)]
    if not observations:
        raise PfpError(f"{file} lies among ALOHA episodes, but has no group `observations`. Move it elsewhere.")
    return len(arrays["action" if "action" in arrays else observations[0]])


def _stated_rate(attributes: Mapping[str, Any]) -> float | None:
    rates = [attributes[name] for name in _RATE_ATTRIBUTES if isinstance(attributes.get(name), int | float)]
    return float(rates[0]) if rates else None


def _holds_bytes(array: h5py.Dataset) -> bool:
    """Tell whether each step is a run of bytes: a padded row, a string, or an array of any length."""
    return (array.ndim == 2 and array.dtype == np.uint8) or (array.ndim == 1 and array.dtype.kind in "SOV")


def _starts_like_an_image(array: h5py.Dataset) -> bool:
    if not _holds_bytes(array) or why_too_large((1, *array.shape[1:])):
        return False
    return bytes(array[0]).startswith((_JPEG_START, _PNG_START))


def _decode_image(stored: Any, step: int) -> NDArray:
    """Decode one step to the array that the recorder compressed: (h, w, 3) RGB, or (h, w) depths."""
    content = bytes(stored)
    if not content.startswith((_JPEG_START, _PNG_START)):
        raise RecordingError(f"has no JPEG or PNG image at step {step}")
    if content.startswith(_JPEG_START) and _JPEG_END not in content:  # The padding would be decoded as its rest.
        raise RecordingError(f"has a JPEG image that is cut off at step {step}")
    with Image.open(io.BytesIO(content)) as image:
        if image.mode in (*DEPTH_MODES, "L"):
            return np.asarray(image)
        # ALOHA hands RGB arrays to OpenCV, which takes them for BGR. So the JPEG has red and blue swapped.
        return np.asarray(image.convert("RGB"))[..., ::-1]
