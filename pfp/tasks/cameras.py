"""The camera settings that the tasks on robosuite share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.data.columns import image_shape
from pfp.data.episodes import Episodes
from pfp.data.inference import names_of_kind
from pfp.sim.opengl import backend_for
from pfp.sim.robosuite.base import IMAGE_SUFFIX, Rendering
from pfp.tasks.base import SimulatedTask

USUAL_CAMERAS = ("agentview", "robot0_eye_in_hand")
USUAL_IMAGE_SIZE = 84
_LARGEST_IMAGE = 2048


@dataclass(frozen=True)
class CameraTask(SimulatedTask):
    """Each of `cameras` gives a column `<camera>_image` of `image_size`: a side, or a height and a width. `render` is
    `fast` or `stock`. None is what the dataset was recorded with."""

    cameras: Sequence[str] | None = None
    image_size: Any = None
    render: str | None = None

    metric = "success_rate"
    position_unit, replay_tolerance = "m", 0.003
    packages: ClassVar[tuple[str, ...]] = ("robosuite", "mujoco")

    def __post_init__(self) -> None:
        require_names("task.cameras", self.cameras)
        require_choice("task.render", self.render or "fast", ("fast", "stock"))
        for side in self.image_shape:
            require_count("task.image_size", side, minimum=8)
        if len(self.image_shape) != 2 or max(self.image_shape) > _LARGEST_IMAGE:
            raise PfpError(
                f"task.image_size must be one or two sides of at most {_LARGEST_IMAGE}, not {self.image_size}."
            )

    @property
    def image_shape(self) -> tuple[int, ...]:
        size = USUAL_IMAGE_SIZE if self.image_size is None else self.image_size
        return tuple(size) if isinstance(size, list | tuple) else (size, size)

    @property
    def image_keys(self) -> tuple[str, ...]:
        return tuple(camera + IMAGE_SUFFIX for camera in self.cameras or USUAL_CAMERAS)

    def rendering(self, keys: Collection[str], videos: bool, rendered_clouds: bool) -> Rendering:
        images: Any = {key: self.image_shape for key in self.image_keys if key in keys}
        needed = [*images, *(["pcd_xyz"] if rendered_clouds and "pcd_xyz" in keys else [])]
        return Rendering(backend_for(needed, videos), self.render != "stock" or not needed, images)

    def seen_cameras(self, episodes: Episodes) -> dict[str, Any]:
        """The settings of a dataset that records none: someone else's, and so rendered as robosuite comes."""
        images = [name for name in names_of_kind(episodes, "image") if name.endswith(IMAGE_SUFFIX)]
        return {
            "cameras": sorted(name.removesuffix(IMAGE_SUFFIX) for name in images) or None,
            "image_size": list(image_shape(episodes.columns[images[0]])[-3:-1]) if images else None,
            "render": "stock",
        }

    def recording_metadata(self) -> dict[str, Any]:
        settings = {"render": self.render or "fast", "image_size": list(self.image_shape)}
        return {**super().recording_metadata(), "task_settings": settings}


def require_names(setting: str, names: Any) -> None:
    if names is not None and not (
        isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)
    ):
        raise PfpError(f"{setting} must be a list of names in [brackets], but is {names!r}.")
