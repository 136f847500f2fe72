"""Remembering the home of a robot that was left holding, so that the next run does not take mid-air for its home."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.storage import cache_root, read_json, write_json
from pfp.deploy.robot.settings import RunSettings


class HomeMemory:
    """A file in the cache for one robot. An object that has no `id` cannot be told from another, and gets none."""

    def __init__(self, robot: Any, settings: RunSettings, command_names: Sequence[str]) -> None:
        self._names = command_names
        robot_id = getattr(robot, "id", None)
        self._file: Path | None = None
        if robot_id is not None or settings.robot is not None:
            which = str(robot_id) if robot_id is not None else settings.robot_args
            identity = json.dumps([type(robot).__name__, which, sorted(command_names)], sort_keys=True, default=str)
            self._file = cache_root() / "robots" / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json"

    def recall(self) -> tuple[NDArray, NDArray] | None:
        """Return its (A,) home, and the (A,) pose in which it was left."""
        if self._file is None or not self._file.exists():
            return None
        stored = read_json(self._file)
        home, left_at = (
            np.array([stored[key][name] for name in self._names], np.float32) for key in ("home", "left_at")
        )
        return home, left_at

    def keep(self, home: NDArray, left_at: NDArray) -> bool:
        """Tell whether it could be kept."""
        if self._file is None:
            return False
        poses = {"home": home, "left_at": left_at}
        by_name = {
            key: {
                name: None if np.isnan(value) else value for name, value in zip(self._names, pose.tolist(), strict=True)
            }
            for key, pose in poses.items()
        }
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            write_json(self._file, by_name)
        except OSError:
            return False
        return True

    def forget(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.unlink()
