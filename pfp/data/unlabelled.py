"""Episodes without actions, for a model that can learn from their frames."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.data.columns import image_reader, image_shape
from pfp.data.episodes import Column, Episodes
from pfp.data.formats.video import resize_frames
from pfp.data.inference import describe_columns, names_of_kind

log = logging.getLogger(__name__)


class UnlabelledEpisodes(Episodes):
    """`source` with the columns of `spec`. Its images take the spec's sizes, and a lone camera stands for every one.
    The actions and vectors are zeros, which the model must not read."""

    def __init__(self, source: Episodes, spec: Spec) -> None:
        super().__init__(source.path, source.options)
        self._source, self._spec, self.format_name, self.lengths = source, spec, source.format_name, source.lengths
        self.metadata = {"unlabelled": True}
        self.columns = {item.key: Column(item.shape, np.dtype(np.float32)) for item in spec.of_kind("vector")}
        self.columns[spec.action_key] = Column((spec.action_size,), np.dtype(np.float32))
        cameras, self._stored = names_of_kind(source, "image"), {}
        for item in spec.of_kind("image"):
            if item.key not in cameras and len(cameras) != 1:
                raise PfpError(
                    f"{source.path} has no actions, and so must have the camera {item.key!r}, or just one camera. "
                    f"It has {describe_columns(source)}."
                )
            self._stored[item.key] = stored = item.key if item.key in cameras else cameras[0]
            self.columns[item.key] = Column(item.shape, np.dtype(np.uint8))
            if (stored, shape := image_shape(source.columns[stored])) != (item.key, item.shape):
                log.info("%s: %r %s stands for %r %s.", source.path, stored, shape, item.key, item.shape)

    def __reduce__(self) -> tuple:
        return type(self), (self._source, self._spec)

    def blocks(self, column: str, episode: int) -> list[tuple[int, int]]:
        return (
            self._source.blocks(self._stored[column], episode)
            if column in self._stored
            else super().blocks(column, episode)
        )

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        shape = self.columns[column].shape
        if column not in self._stored:
            return np.zeros((stop - start, *shape), np.float32)
        frames = resize_frames(image_reader(self._source, self._stored[column])(episode, start, stop), shape[-3:-1])
        return frames if frames.shape[1:] == shape else np.broadcast_to(frames[:, None], (len(frames), *shape))

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return self._source.files(self._stored[column], episode) if column in self._stored else []

    def stamp(self, column: str) -> str:
        source = self._source.stamp(self._stored[column]) if column in self._stored else self.lengths.tolist()
        return repr(("unlabelled", self.columns[column].shape, source))

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        return self._source.episode_metadata(episode)

    def _known_as(self, episode: int) -> str:
        return self._source._known_as(episode)
