"""The `.pth` and `.npy` folders of DINO-WM and Patch Policy.

Most have a file a column, padded to (episodes, steps, ...), and a file of frames an episode. Patch Policy's LIBERO
data has a folder an episode, with a file a column.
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
from pfp.data.formats.video import read_frames

# Of the files that may stand for a column, the first that exists does. The others keep their own names.
_ALIASES = {
    "action": ("actions", "abs_actions", "rel_actions", "multimodal_push_actions"),
    "state": ("states", "latents", "multimodal_push_observations"),
}
_LENGTHS = ("seq_lengths", "multimodal_push_masks")
_FRAMES = ("obses/episode_*.pth", "obses/episode_*.mp4", "obs_multiview/*.pth", "[0-9]*/obses.pth")
_DEMOS = ("demo_*/actions.npy", "*/demo_*/actions.npy", "*/*/demo_*/actions.npy")


def _arrays_in(folder: Path) -> dict[str, Path]:
    files = (file for file in sorted(folder.glob("[!.]*")) if file.suffix in (".pth", ".npy", ".pkl"))
    found = {file.stem: file for file in files}
    for name, aliases in _ALIASES.items():
        if alias := next((alias for alias in aliases if alias in found), None):
            found[name] = found.pop(alias)
    return found


def _demo_folders(path: Path) -> list[Path]:
    folders = [file.parent for pattern in _DEMOS for file in path.glob(pattern)]
    return sorted(folders, key=lambda folder: (folder.parent, _number_in(folder.name)))


def _number_in(name: str) -> int:
    return int([-1, *re.findall(r"\d+", name)][-1])


def is_tensor_folder(path: Path) -> bool:
    return path.is_dir() and ("action" in _arrays_in(path) or bool(_demo_folders(path)))


class TensorFolderEpisodes(Episodes):
    """The frames, where there are any in a padded layout, are the column `pixels`."""

    format_name = "tensor folder"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._padded: dict[str, Path] = {}
        self._by_episode: dict[str, list[Path]] = {}
        self._last: tuple[Path, NDArray] | None = None
        if "action" in (found := _arrays_in(path)):
            self._open_padded(found)
        else:
            self._open_demos(_demo_folders(path))
        for name in [*self._padded, *self._by_episode] if len(self) else []:
            try:
                step = self._read(name, 0, 0, 1)
                self.columns[name] = Column(step.shape[1:], step.dtype)
            except Exception as error:
                is_ours = isinstance(error, PfpError)
                self.unreadable[name] = (
                    str(error).rstrip(".") if is_ours else explain_failure(error, self.files(name, 0))
                )

    def _open_padded(self, found: dict[str, Path]) -> None:
        with opening(found["action"]):
            count, longest = self._load(found["action"]).shape[:2]
        self.lengths = np.full(count, longest, dtype=np.int64)
        for name in set(_LENGTHS) & set(found):
            with opening(found[name]):
                lengths = self._load(found[name])
                self.lengths = (lengths.sum(axis=1) if lengths.ndim == 2 else lengths).astype(np.int64)
            if self.lengths.shape != (count,):
                raise PfpError(f"{found[name]} has {self.lengths.size} episodes, but {found['action'].name} {count}.")
        self._padded = {name: file for name, file in found.items() if name not in _LENGTHS and file.suffix != ".pkl"}
        for pattern in _FRAMES:
            by_number = {
                _number_in(str(file.relative_to(self.path).with_suffix(""))): file for file in self.path.glob(pattern)
            }
            if by_number:
                absent = (
                    self.path / pattern.replace("[0-9]", "").replace("*", f"{number:03d}") for number in range(count)
                )
                self._by_episode["pixels"] = [by_number.get(number, file) for number, file in enumerate(absent)]

    def _open_demos(self, folders: list[Path]) -> None:
        names = _arrays_in(folders[0])
        self._by_episode = {name: [folder / file.name for folder in folders] for name, file in names.items()}
        lengths = []
        for file in self._by_episode["action"]:
            with opening(file):
                lengths.append(len(self._load(file)))
        self.lengths = np.array(lengths, dtype=np.int64)
        self.metadata["state_keys"] = [
            name for name in names if re.fullmatch(r"robot\d_(?!.*image).*|object_states", name)
        ]

    def _load(self, file: Path) -> NDArray:
        if self._last is None or self._last[0] != file:
            self._last = file, load_array(file)
        return self._last[1]

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._padded[column] if column in self._padded else self._by_episode[column][episode]]

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        demos = self._by_episode.get("action")
        return {"task": demos[episode].absolute().parents[1].name} if demos else {}

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        (file,) = self.files(column, episode)
        if file.suffix == ".mp4":
            return read_frames(file, start, stop)
        values = self._load(file)
        if column in self._padded:
            if values.ndim < 2 or len(values) != len(self):
                raise PfpError(f"{file} has shape {values.shape}, expected ({len(self)} episodes, steps, ...).")
            values = values[episode]
        # Only the layout with padding may hold more steps than the episode has.
        if len(values) < self.lengths[episode] or (len(values) > self.lengths[episode] and not self._padded):
            raise self.fault(column, episode, f"has {len(values)} steps in {file.name}, not {self.lengths[episode]}")
        return np.array(values[start:stop])
