"""The base class of the simulators on robosuite: building, seeding, cameras and videos."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gymnasium import spaces

from pfp.geometry.cameras import Camera
from pfp.geometry.poses import pack_pose
from pfp.sim.base import Frame, Simulator, image_spaces, vector_spaces
from pfp.sim.mujoco_camera import VIDEO_SIZE
from pfp.sim.robosuite.startup import global_numpy_seed, import_robosuite
from pfp.sim.scene_cameras import IMAGE_SUFFIX, Rendering

if TYPE_CHECKING:
    from pfp.sim.views import Renderer

FINGER_GAP = 0.08  # m, between the fingers of a fully open Panda.
ROBOT_POSE_SIZE = 10  # Position, 6-D rotation and the gripper's openness.
_OBJECT_POSE_SIZE = 9  # Position and 6-D rotation.


def pose_spaces(object_key: str) -> dict[str, spaces.Space]:
    """Declare the columns that the scripted experts read: the gripper's pose, and the object's as `object_key`."""
    return vector_spaces({"robot_state": (ROBOT_POSE_SIZE,), object_key: (_OBJECT_POSE_SIZE,)})


class RobosuiteEnv(Simulator):
    """A simulator that lets robosuite do the physics, and renders by itself.

    A subclass supplies `_make_env`, `_video_camera`, `reset` and `step`. Its `reset` calls `_build_once` before
    robosuite's reset, and `_adopt_model` after it.

    Args:
        observed: The spaces of all columns but the images.
        rendering: The images, and how to render.
    """

    def __init__(self, observed: Mapping[str, spaces.Space], rendering: Rendering) -> None:
        self.observation_space = spaces.Dict({**observed, **image_spaces(rendering.images)})
        self._rendering = rendering
        self._env: Any = None  # robosuite's
        self._model: Any = None  # MuJoCo's MjModel
        self._data: Any = None  # MuJoCo's MjData
        self._renderer: Renderer | None = None

    def render(self) -> Any:
        """Draw a video frame, (h, w, 3)."""
        camera = self._video_camera(VIDEO_SIZE)
        if self._rendering.backend is None:
            return self._views.cast_picture(self._model, self._data, camera)
        return self._open_renderer().picture(self._data, camera)

    def close(self) -> None:
        self._close_renderer()
        if self._env is not None:
            self._env.close()
            self._env = None

    def _make_env(self, robosuite: Any) -> Any:
        """Build robosuite's env, given the imported package."""
        raise NotImplementedError

    def _video_camera(self, size: int) -> Camera:
        """Return the camera for square video frames of `size` pixels a side."""
        raise NotImplementedError

    def _build_once(self) -> None:
        if self._env is not None:
            return
        robosuite = import_robosuite()
        from pfp.sim import views  # It imports MuJoCo, which `import_robosuite` must do first.

        self._views = views
        with global_numpy_seed(0):
            self._env = self._make_env(robosuite)

    def _draw_scene_seed(self) -> int:
        """Draw the seed under which robosuite lays out an episode's scene."""
        return int(self.np_random.integers(2**32))

    def _adopt_model(self) -> None:
        """Follow robosuite to the MuJoCo model that its reset may have built anew."""
        model = self._env.sim.model._model
        if model is not self._model and self._renderer is not None and not self._renderer.switch_to(model):
            self._close_renderer()
        self._model = model
        self._data = self._env.sim.data._data

    def _named_camera(self, name: str, size: tuple[int, int]) -> Camera:
        camera_names = self._env.sim.model.camera_names
        if name not in camera_names:
            raise ValueError(f"robosuite's scene has no camera {name!r}, only {', '.join(camera_names)}")
        return self._views.named_camera(self._model, self._data, name, size)

    def _observe_images(self) -> Frame:
        """Render the image columns that are wanted."""
        images: Frame = {}
        for key, size in self._rendering.images.items():
            if self.wants(key):
                camera = self._named_camera(key.removesuffix(IMAGE_SUFFIX), size)
                images[key] = self._open_renderer().picture(self._data, camera)
        return images

    def _observe_poses(self, object_key: str, object_body_id: int) -> Frame:
        """Read the columns of `pose_spaces`, in the world frame."""
        robot = self._env.robots[0]
        gripper = self._data.site(robot.eef_site_id["right"])
        finger_gap = sum(abs(self._data.joint(name).qpos[0]) for name in robot.gripper["right"].joints)
        robot_pose = pack_pose(gripper.xpos, gripper.xmat.reshape(3, 3), finger_gap / FINGER_GAP)

        body = self._data.body(object_body_id)
        object_pose = pack_pose(body.xpos, body.xmat.reshape(3, 3), 0)[:_OBJECT_POSE_SIZE]
        return {"robot_state": robot_pose, object_key: object_pose}

    def _open_renderer(self) -> "Renderer":
        """Return the renderer of the present model, which is started on first use."""
        if self._renderer is None:
            image_sides = [max(size) for size in self._rendering.images.values()]
            longest_side = max([VIDEO_SIZE, *image_sides])
            backend = str(self._rendering.backend)
            self._renderer = self._views.Renderer(self._model, backend, longest_side, self._rendering.fast)
        return self._renderer

    def _close_renderer(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None
