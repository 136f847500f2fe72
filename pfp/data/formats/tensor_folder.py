"""The `.pth` and `.npy` folders of DINO-WM and Patch Policy. They come in two layouts.

Padded: each column is one file, padded to (episode, step, ...), and each episode's frames are a file of their own.
Demo folders (Patch Policy's LIBERO data): each episode is a folder, with a file for each column.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.episodes import Column, Episodes, ReadOptions, explain_failure, opening
from pfp.data.formats.safe_pickle import load_array
from pfp.data.formats.video import first_frame, read_frames
from pfp.data.numbering import last_number_in, numbers_from_names

# In the metadata, where a copy of the dataset leaves out what begins with `pfp_`.
FILE_NAMES = "pfp_file_names"  # Of the padded files that became `state` and `action`.
BLOCK_SHAPES = "block_shapes"  # The letters that Push-T's blocks have the shapes of.

_ARRAY_SUFFIXES = (".pth", ".npy", ".pkl")
# The first of these files that exists becomes the column. The others keep their names.
_FILE_NAMES_OF_COLUMN = {
    "action": ("actions", "abs_actions", "rel_actions", "multimodal_push_actions"),
    "state": ("states", "latents", "multimodal_push_observations"),
}
_LENGTH_FILE_NAMES = ("seq_lengths", "multimodal_push_masks")
_FRAME_PATTERNS = ("obses/episode_*.pth", "obses/episode_*.mp4", "obs_multiview/*.pth", "[0-9]*/obses.pth")
_DEMO_PATTERNS = ("demo_*/actions.npy", "*/demo_*/actions.npy", "*/*/demo_*/actions.npy")
_DEMO_STATE_KEY = re.compile(r"robot\d_(?!.*image).*|object_states")


def is_tensor_folder(path: Path) -> bool:
    """Tell whether `path` is a folder in one of the two layouts."""
    if not path.is_dir():
        return False
    return "action" in _array_files(path) or bool(_demo_folders(path))


class TensorFolderEpisodes(Episodes):
    """The episodes of a tensor folder. In the padded layout, the frames are the column `pixels`."""

    format_name = "tensor folder"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._padded_files: dict[str, Path] = {}  # The columns that have one file for all episodes.
        self._episode_files: dict[str, list[Path]] = {}  # The columns that have a file for each episode.
        self._padded_arrays: dict[Path, NDArray] = {}
        self._last_loaded: tuple[Path | None, NDArray] = (None, np.empty(0))

        array_files = _array_files(path)
        if "action" in array_files:
            self._open_padded(array_files)
        else:
            self._open_demo_folders(_demo_folders(path))
        if len(self) > 0:
            self._find_columns()

    def _open_padded(self, array_files: dict[str, Path]) -> None:
        lengths = self._padded_lengths(array_files)
        self._stored_episodes = len(lengths)
        self.lengths = lengths[self._choose(range(len(lengths)))]
        for name, file in array_files.items():
            if name not in _LENGTH_FILE_NAMES and file.suffix != ".pkl":
                self._padded_files[name] = file
        self.metadata[FILE_NAMES] = {
            name: array_files[name].stem for name in _FILE_NAMES_OF_COLUMN & array_files.keys()
        }
        if "shapes" in array_files and array_files["shapes"].suffix == ".pkl":
            with opening(array_files["shapes"]):
                self.metadata[BLOCK_SHAPES] = sorted(set(map(str, load_array(array_files["shapes"]).flat)))
        for pattern in _FRAME_PATTERNS:
            frame_files = _frame_files(self.path, pattern, len(lengths))
            if frame_files:
                self._episode_files["pixels"] = [frame_files[number] for number in self.numbers]
                self.declared_cameras.add("pixels")

    def _padded_lengths(self, array_files: dict[str, Path]) -> NDArray[np.int64]:
        """Read the episodes' lengths from a file of lengths or of masks. Without one, there must be no padding."""
        action_file = array_files["action"]
        with opening(action_file):
            episode_count, padded_length = self._load(action_file).shape[:2]
        lengths: NDArray[np.int64] = np.full(episode_count, padded_length, dtype=np.int64)

        length_files = [array_files[name] for name in _LENGTH_FILE_NAMES if name in array_files]
        for file in length_files:
            with opening(file):
                stored = self._load(file)
                is_mask = stored.ndim == 2
                lengths = (stored.sum(axis=1) if is_mask else stored).astype(np.int64)
            if lengths.shape != (episode_count,):
                raise PfpError(f"{file} has {lengths.size} episodes, but {action_file.name} {episode_count}.")
        if not length_files and "state" in array_files:
            self._require_no_padding(array_files["state"], action_file)
        return lengths

    def _require_no_padding(self, *files: Path) -> None:
        """Refuse episodes that end in a step of only zeros in all of `files`, unless they start with one too."""
        try:
            ends = [load_array(file)[:, [0, -1]] for file in files]
            is_zero = np.all([~steps.reshape(len(steps), 2, -1).any(axis=2) for steps in ends], axis=0)
        except Exception:  # A damaged column is refused, with its cause, where it is used.
            return
        padded = np.flatnonzero(is_zero[:, 1] & ~is_zero[:, 0])
        if padded.size:
            raise PfpError(
                f"In {self.path}, episode {padded[0]} is padded with zeros, and no file gives the episodes' lengths. "
                "Restore its seq_lengths.pkl, seq_lengths.pth or multimodal_push_masks.npy."
            )

    def _open_demo_folders(self, folders: list[Path]) -> None:
        chosen = self._choose(numbers_from_names([folder.name for folder in folders]))
        folders = [folders[position] for position in chosen]
        for demo in folders:  # Not only the first, which may lack a camera.
            for name, file in _array_files(demo).items():
                if name not in self._episode_files:
                    self._episode_files[name] = [folder / file.name for folder in folders]
        lengths = []
        for file in self._episode_files["action"]:
            with opening(file):
                lengths.append(len(self._load(file)))
        self.lengths = np.array(lengths, dtype=np.int64)
        self.metadata["state_keys"] = [name for name in self._episode_files if _DEMO_STATE_KEY.fullmatch(name)]

    def _find_columns(self) -> None:
        """Learn each column's shape and type by reading the dataset's first step."""
        for name in [*self._padded_files, *self._episode_files]:
            try:
                file = self._file(name, 0)
                first_step = first_frame(file)[None] if file.suffix == ".mp4" else self._read(name, 0, start=0, stop=1)
                self.columns[name] = Column(first_step.shape[1:], first_step.dtype)
            except PfpError as error:
                self.unreadable[name] = str(error).rstrip(".")
            except Exception as error:  # Each codec has its own errors for a damaged file.
                self.unreadable[name] = explain_failure(error, self.files(name, 0))

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._file(column, episode)]

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        """Name a demo's task after the folder that holds the demo's folder."""
        action_files = self._episode_files.get("action")
        if not action_files:
            return {}
        demo_folder = action_files[episode].absolute().parent
        return {"task": demo_folder.parent.name}

    def _file(self, column: str, episode: int) -> Path:
        if column in self._padded_files:
            return self._padded_files[column]
        return self._episode_files[column][episode]

    def _load(self, file: Path) -> NDArray:
        """Load a file's array. The padded ones are kept, and the last of the others, which is read in blocks."""
        if file in self._padded_files.values():
            if file not in self._padded_arrays:
                self._padded_arrays[file] = load_array(file)
            return self._padded_arrays[file]
        last_file, array = self._last_loaded  # One attribute, so that threads never see half of a change.
        if last_file != file:
            array = load_array(file)
            self._last_loaded = (file, array)
        return array

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        file = self._file(column, episode)
        if file.suffix == ".mp4":
            return read_frames(file, start, stop)

        steps = self._load(file)
        if column in self._padded_files:
            if steps.ndim < 2 or len(steps) != self._stored_episodes:
                expected = f"({self._stored_episodes} episodes, steps, ...)"
                raise PfpError(f"{file} has shape {steps.shape}, expected {expected}.")
            steps = steps[self.numbers[episode]]

        length = self.lengths[episode]
        may_have_padding = bool(self._padded_files)
        if len(steps) < length or (len(steps) > length and not may_have_padding):
            raise self.fault(column, episode, f"has {len(steps)} steps in {file.name}, not {length}")
        return np.array(steps[start:stop])


def _array_files(folder: Path) -> dict[str, Path]:
    """Find the files of arrays directly in `folder`, by the name of their column."""
    files = {file.stem: file for file in sorted(folder.glob("[!.]*")) if file.suffix in _ARRAY_SUFFIXES}
    for column, file_names in _FILE_NAMES_OF_COLUMN.items():
        present = [name for name in file_names if name in files]
        if present:
            files[column] = files.pop(present[0])
    return files


def _demo_folders(path: Path) -> list[Path]:
    """Find the `demo_N` folders under `path`, sorted by task and then by number."""
    folders = []
    for pattern in _DEMO_PATTERNS:
        folders += [file.parent for file in path.glob(pattern)]
    return sorted(folders, key=lambda folder: (folder.parent, last_number_in(folder.name)))


def _frame_files(path: Path, pattern: str, episode_count: int) -> list[Path]:
    """List each episode's file of frames, or nothing if no file under `path` matches `pattern`.

    An episode without a file is given the name that it should have, so that reading it names what is missing.
    """
    file_of_episode = {}
    for file in path.glob(pattern):
        name = str(file.relative_to(path).with_suffix(""))
        file_of_episode[last_number_in(name)] = file
    if not file_of_episode:
        return []

    first_name = file_of_episode[min(file_of_episode)].relative_to(path).with_suffix("")
    digits = max(map(len, re.findall(r"\d+", str(first_name))), default=0)
    files = []
    for episode in range(episode_count):
        expected_name = pattern.replace("[0-9]", "").replace("*", str(episode).zfill(digits))
        files.append(file_of_episode.get(episode, path / expected_name))
    return files
