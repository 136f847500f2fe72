"""The camera settings that the tasks on MuJoCo share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.data.columns import names_of_kind
from pfp.data.episodes import Episodes
from pfp.data.kinds.image import image_shape
from pfp.sim.clouds import CLOUD_KEY, has_cloud
from pfp.sim.footprint import Footprint
from pfp.sim.opengl import backend_for
from pfp.sim.scene_cameras import IMAGE_SUFFIX, Rendering
from pfp.tasks.base import SimulatedTask

DEFAULT_CAMERAS = ("agentview", "robot0_eye_in_hand")
_MIN_IMAGE_SIDE = 8
_MAX_IMAGE_SIDE = 2048


@dataclass(frozen=True)
class CameraTask(SimulatedTask):
    """A task that can be observed through the scene's cameras.

    A setting that is None takes the value that the dataset was recorded with.

    Attributes:
        cameras: The names of the cameras. Each gives a column `<camera>_image`.
        image_size: The side of a square image in pixels, or a height and a width.
        render: `stock` matches the simulator's own frames. `fast` leaves out shadows, reflections and multisampling.
    """

    cameras: Sequence[str] | None = None
    image_size: Any = None
    render: str | None = None

    metric = "success_rate"
    position_unit = "m"
    replay_tolerance = 0.003
    packages: ClassVar[tuple[str, ...]] = ("robosuite", "mujoco")
    usual_cameras: ClassVar[tuple[str, ...]] = DEFAULT_CAMERAS
    usual_image_size: ClassVar[int | tuple[int, int]] = 84
    # The fields of a subclass that matter only to the point cloud, and only to collecting demonstrations.
    cloud_settings: ClassVar[tuple[str, ...]] = ()
    collection_settings: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        require_names("task.cameras", self.cameras)
        require_choice("task.render", self.render or "fast", ("fast", "stock"))
        for side in self.image_shape:
            require_count("task.image_size", side, minimum=_MIN_IMAGE_SIDE)
        if len(self.image_shape) != 2 or max(self.image_shape) > _MAX_IMAGE_SIDE:
            raise PfpError(
                f"task.image_size must be one or two sides of at most {_MAX_IMAGE_SIDE}, not {self.image_size}."
            )

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The height and width of every image."""
        size = self.usual_image_size if self.image_size is None else self.image_size
        return tuple(size) if isinstance(size, list | tuple) else (size, size)

    @property
    def image_keys(self) -> tuple[str, ...]:
        """The image column of each camera."""
        return tuple(camera + IMAGE_SUFFIX for camera in self.cameras or self.usual_cameras)

    def rendering(self, keys: Collection[str], videos: bool, cloud_from_depth: bool) -> Rendering:
        """Decide what the simulator renders, and find an OpenGL backend if that needs one.

        Args:
            keys: The observed columns.
            videos: Whether episodes get a video.
            cloud_from_depth: Whether the cloud, if observed, is made from rendered depth images.
        """
        images: dict[str, Any] = {key: self.image_shape for key in self.image_keys if key in keys}
        rendered_keys = list(images)
        if cloud_from_depth and CLOUD_KEY in keys:
            rendered_keys.append(CLOUD_KEY)
        fast = self.render != "stock" or not rendered_keys  # Videos alone need not match any dataset.
        return Rendering(backend_for(rendered_keys, videos), fast, images)

    def renders_cloud(self, obs_keys: Collection[str], has_data_path: bool) -> bool:
        """Tell whether an observed cloud may be made from rendered depth, and so depend on `render`."""
        return True

    def footprint_with(self, keys: Collection[str]) -> Footprint | None:
        has_images = any(key in keys for key in self.image_keys)
        has_rendered_cloud = has_cloud(keys) and self.renders_cloud(keys, has_data_path=False)
        return None if has_images or has_rendered_cloud else self.footprint

    def unused_settings(self, obs_keys: Collection[str], has_data_path: bool) -> dict[str, str]:
        # Videos use none of these. They have their own camera and size, and by themselves are always rendered fast.
        unused = super().unused_settings(obs_keys, has_data_path)
        if not any(key.endswith(IMAGE_SUFFIX) for key in obs_keys):
            unused.update(dict.fromkeys(("cameras", "image_size"), "no image is observed (see obs_mode)"))
            if not has_cloud(obs_keys):
                unused["render"] = "neither an image nor a point cloud is observed (see obs_mode)"
            elif not self.renders_cloud(obs_keys, has_data_path):
                unused["render"] = "no image is observed, and the point cloud is ray-cast (see task.cloud_source)"
        if not has_cloud(obs_keys):
            unused.update(dict.fromkeys(self.cloud_settings, "no point cloud is observed (see obs_mode)"))
        if has_data_path:
            unused.update(dict.fromkeys(self.collection_settings, "with data_path no demonstrations are collected"))
        return unused

    def recording_metadata(self) -> dict[str, Any]:
        settings = {"render": self.render or "fast", "image_size": list(self.image_shape)}
        return {**super().recording_metadata(), "task_settings": settings}


def infer_camera_settings(episodes: Episodes) -> dict[str, Any]:
    """Infer `cameras`, `image_size` and `render` from a dataset's columns, for when its metadata lacks them.

    Images without such metadata were not recorded by pfp, so they have the stock rendering.
    """
    image_keys = [key for key in names_of_kind(episodes, "image") if key.endswith(IMAGE_SUFFIX)]
    if not image_keys:
        return {"cameras": None, "image_size": None, "render": "stock"}
    *_, height, width, _ = image_shape(episodes.columns[image_keys[0]])
    cameras = sorted(key.removesuffix(IMAGE_SUFFIX) for key in image_keys)
    return {"cameras": cameras, "image_size": [height, width], "render": "stock"}


def require_names(setting: str, names: Any) -> None:
    """Refuse a setting that is neither None nor a list of at least one string."""
    if names is None:
        return
    is_list = isinstance(names, list | tuple) and len(names) > 0
    if not is_list or not all(isinstance(name, str) for name in names):
        raise PfpError(f"{setting} must be a list of names in [brackets], but is {names!r}.")
