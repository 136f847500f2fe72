"""Images and videos of a MuJoCo scene that another library built."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.geometry.cameras import Camera

VIDEO_SIZE = 320
_SOLID_GROUPS = (0, 1, 3)  # Group 2 holds meshes that are only for show, which rays meet slowly.


class MujocoCamera:
    """It renders without shadows or reflections. With no OpenGL `backend`, it shades ray-cast depth."""

    def __init__(self, backend: str | None, largest: int) -> None:
        self._backend, self._largest = backend, max(largest, VIDEO_SIZE)
        self._painter: Any = None

    def picture(self, model: Any, data: Any, camera: Camera) -> NDArray[np.uint8]:
        from pfp.sim import views  # By now the simulator has imported MuJoCo in its own way.

        if self._backend is None:
            return views.cast_picture(model, data, camera, _SOLID_GROUPS)
        if self._painter is None:
            self._painter = views.Painter(model, self._backend, self._largest, fast=True, hidden=())
        return self._painter.picture(data, camera)

    def close(self) -> None:
        if self._painter is not None:
            self._painter.close()
            self._painter = None
