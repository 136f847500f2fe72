"""Episodes without actions, for a model that can learn from their frames."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.spec import Observation, Spec
from pfp.data.columns import list_columns, names_of_kind
from pfp.data.episodes import Column, Episodes
from pfp.data.formats.video import resize_frames
from pfp.data.kinds.image import image_reader, image_shape
from pfp.data.views import EpisodesView

log = logging.getLogger(__name__)


class UnlabelledEpisodes(EpisodesView):
    """A view of the videos in `source` that has the columns of `spec`.

    Images are resized to the spec's sizes. If the source has only one camera, it stands for each of the spec's.
    The actions and vectors are zeros, which the model must not read.
    """

    def __init__(self, source: Episodes, spec: Spec) -> None:
        super().__init__(source)
        self._spec = spec
        self.unreadable = {}
        self.metadata = {"unlabelled": True}

        self.columns = {vector.key: Column(vector.shape, np.dtype(np.float32)) for vector in spec.vectors}
        self.columns[spec.action_key] = Column((spec.action_size,), np.dtype(np.float32))
        self._source_cameras: dict[str, str] = {}  # By the key of the spec's camera that each stands for.
        for camera in spec.of_kind("image"):
            self._source_cameras[camera.key] = _choose_source_camera(source, camera)
            self.columns[camera.key] = Column(camera.shape, np.dtype(np.uint8))

    def __reduce__(self) -> tuple:
        return type(self), (self._source, self._spec)

    def blocks(self, column: str, episode: int) -> list[tuple[int, int]]:
        if column in self._source_cameras:
            # The frames are read at their stored size, which may be far larger than the spec's.
            return self._source.blocks(self._source_cameras[column], episode)
        return super().blocks(column, episode)

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        shape = self.columns[column].shape
        if column not in self._source_cameras:
            return np.zeros((stop - start, *shape), np.float32)
        read_frames = image_reader(self._source, self._source_cameras[column])
        height, width = shape[-3:-1]
        frames = resize_frames(read_frames(episode, start, stop), (height, width))
        if frames.shape[1:] == shape:
            return frames
        # The spec stacks several cameras in this column, and all of them show the one video.
        return np.broadcast_to(frames[:, None], (len(frames), *shape))

    def files(self, column: str, episode: int) -> Iterable[Path]:
        if column in self._source_cameras:
            return self._source.files(self._source_cameras[column], episode)
        return []

    def episode_stamps(self, column: str) -> list[str]:
        cameras = [self._source_cameras[column]] if column in self._source_cameras else []
        return self._derived_stamps(("unlabelled", self.columns[column].shape), *cameras)


def _choose_source_camera(source: Episodes, camera: Observation) -> str:
    """Name the column of `source` that stands for one of the spec's cameras."""
    if camera.key in source.unreadable:
        source.require(camera.key)  # It refuses, where another camera would have stood in unnoticed.
    available = names_of_kind(source, "image")
    if camera.key in available:
        name = camera.key
    elif len(available) == 1:
        name = available[0]
    else:
        raise PfpError(
            f"{source.path} has no actions, and so must have the camera {camera.key!r}, or just one camera. "
            f"It has {list_columns(source)}."
        )
    shape = image_shape(source.require(name))
    if name != camera.key or shape != camera.shape:
        log.info("%s: %r %s stands for %r %s.", source.path, name, shape, camera.key, camera.shape)
    return name
