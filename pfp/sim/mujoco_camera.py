"""Images and videos of a MuJoCo scene that another library built."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pfp.geometry.cameras import Camera

if TYPE_CHECKING:
    from pfp.sim.views import Renderer

VIDEO_SIZE = 320  # Pixels a side.
_SOLID_GROUPS = (0, 1, 3)  # Group 2 holds decorative meshes, which are slow to cast rays against.


class MujocoCamera:
    """A renderer which starts OpenGL only for its first picture.

    Args:
        backend: MuJoCo's OpenGL backend. With None, pictures are shaded from ray-cast depth.
        largest: The longest side, in pixels, of any observed image. Video frames always fit.
        fast: Whether to leave out shadows, reflections and multisampling.
    """

    def __init__(self, backend: str | None, largest: int, fast: bool = True) -> None:
        self._fast = fast
        self._backend = backend
        self._longest_side = max(largest, VIDEO_SIZE)
        self._renderer: Renderer | None = None

    def picture(self, model: Any, data: Any, camera: Camera) -> NDArray[np.uint8]:
        """Render MuJoCo's `model` in the state `data`, as an upright (h, w, 3) RGB image."""
        from pfp.sim import views  # It imports MuJoCo, which the simulator must do first, with its choice of backend.

        if self._backend is None:
            return views.cast_picture(model, data, camera, _SOLID_GROUPS)
        return self._renderer_of(model).picture(data, camera)

    def colored_points(self, model: Any, data: Any, camera: Camera) -> NDArray:
        """Render depth and colour, and return (point, 6): each pixel's x, y and z in metres, and its RGB."""
        return self._renderer_of(model).colored_points(data, camera)

    def _renderer_of(self, model: Any) -> "Renderer":
        from pfp.sim.views import Renderer

        assert self._backend is not None
        if self._renderer is None:
            self._renderer = Renderer(model, self._backend, self._longest_side, self._fast, hidden_groups=())
        return self._renderer

    def close(self) -> None:
        """Free the OpenGL context. The next picture starts another, and may be of another model."""
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None
