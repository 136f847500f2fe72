"""The image columns and the video of a simulator on plain MuJoCo."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.sim.base import Frame
from pfp.sim.mujoco_camera import VIDEO_SIZE, MujocoCamera

IMAGE_SUFFIX = "_image"  # The images of the camera NAME are the column NAME_image.


@dataclass(frozen=True)
class Rendering:
    """What a simulator renders, and how.

    Attributes:
        backend: MuJoCo's OpenGL backend. With None there are no images, and videos are drawn by casting rays.
        fast: Whether to leave out shadows, reflections and multisampling.
        images: The height and width of each image column.
    """

    backend: str | None = None
    fast: bool = True
    images: Mapping[str, tuple[int, int]] = field(default_factory=dict)


class SceneCameras:
    """Pictures through the named cameras of one MuJoCo `model`, in the present state of its `data`."""

    def __init__(self, rendering: Rendering, model: Any, data: Any) -> None:
        self._sizes = rendering.images
        self._model = model
        self._data = data
        longest_side = max((max(size) for size in rendering.images.values()), default=0)
        self._renderer = MujocoCamera(rendering.backend, longest_side, rendering.fast)

    def images(self, is_wanted: Callable[[str], bool]) -> Frame:
        """Render the image columns that are wanted."""
        wanted = {key: size for key, size in self._sizes.items() if is_wanted(key)}
        return {key: self.picture(key.removesuffix(IMAGE_SUFFIX), size) for key, size in wanted.items()}

    def picture(self, name: str, size: tuple[int, int] = (VIDEO_SIZE, VIDEO_SIZE)) -> NDArray[np.uint8]:
        """Render an (h, w, 3) image through the camera `name`."""
        from pfp.sim.views import named_camera  # It imports MuJoCo.

        return self._renderer.picture(self._model, self._data, named_camera(self._model, self._data, name, size))

    def colored_points(self, name: str, size: tuple[int, int]) -> NDArray:
        """Return (point, 6): the x, y and z in metres, and the RGB, of what the camera `name` sees in each pixel."""
        from pfp.sim.views import named_camera

        camera = named_camera(self._model, self._data, name, size)
        return self._renderer.colored_points(self._model, self._data, camera)

    def close(self) -> None:
        self._renderer.close()
