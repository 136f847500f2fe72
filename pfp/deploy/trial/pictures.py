"""Pictures by which an operator puts a scene back as it was."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pfp.core.errors import PfpError
from pfp.core.storage import staged
from pfp.data.kinds.image import as_uint8
from pfp.deploy.robot.connection import Connection


class StartPictures:
    """Keeps what the robot's colour cameras saw of each start, one below the other.

    Attributes:
        guide: One file for all starts, so that a viewer can stay open on it.
    """

    def __init__(self, folder: Path, connection: Connection) -> None:
        self._folder = folder
        self._connection = connection
        self.guide = folder / "guide.png"
        features = connection.driver.observation_features
        self.cameras = [
            name for name, shape in features.items() if isinstance(shape, list | tuple) and tuple(shape[2:]) == (3,)
        ]

    def keep(self, start: int) -> None:
        _save(self._look(), self._file(start))

    def has(self, start: int) -> bool:
        return self._file(start).exists()

    def draw_guide(self, start: int) -> None:
        """Draw the start, the scene as it is now, and their difference, which is black where they agree."""
        now = self._look()
        try:
            with Image.open(self._file(start)) as picture:  # An editor may have saved it in another mode.
                then = np.asarray(picture.convert("RGB").resize(now.shape[1::-1]))
        except OSError as error:
            raise PfpError(f"Cannot read {self._file(start)}: {error}. Delete it to go on without a guide.") from error
        _save(np.hstack([then, now, np.maximum(then, now) - np.minimum(then, now)]), self.guide)

    def _file(self, start: int) -> Path:
        return self._folder / f"start-{start + 1:03d}.png"

    def _look(self) -> NDArray[np.uint8]:
        readings = self._connection.read(at_rest=True)
        views = [as_uint8(name, _frame_of(readings, name)) for name in self.cameras]
        width = max(view.shape[1] for view in views)
        return np.vstack([np.pad(view, [(0, 0), (0, width - view.shape[1]), (0, 0)]) for view in views])


def _frame_of(readings: Mapping[str, Any], camera: str) -> NDArray:
    frame = np.asarray(readings.get(camera))
    if frame.shape[2:] != (3,):
        raise PfpError(f"The robot's camera {camera!r} gave no picture of the start. Is it unplugged?")
    return frame


def _save(picture: NDArray[np.uint8], file: Path) -> None:
    with staged(file) as partial:
        Image.fromarray(picture).save(partial, format="png")
