"""A camera that OpenCV reads in a thread, so that a step never waits for a frame."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_count
from pfp.data.formats.libraries import load_library

# In seconds.
_FIRST_FRAME = 5.0
_OLDEST_FRAME = 0.5
_BETWEEN_TRIES = 0.01
_CLOSING = 2.0


@dataclass
class CameraConfig:
    """`width` and `height` are those after the clockwise `rotation`. `warmup_s` lets the exposure settle."""

    type: str
    index_or_path: int | str
    width: int
    height: int
    fps: int | float
    fourcc: str | None = None
    rotation: int = 0
    warmup_s: int | float = 1


class Camera:
    def __init__(self, name: str, config: CameraConfig) -> None:
        section = f"robot_args.cameras.{name}"
        if config.type != "opencv":
            raise PfpError(f"{section}.type={config.type} needs LeRobot's driver. pfp's has only type=opencv.")
        if config.rotation not in (0, 90, 180, -90):
            raise PfpError(f"{section}.rotation must be 0, 90, 180 or -90, but is {config.rotation}.")
        if config.fourcc is not None and len(config.fourcc) != 4:
            raise PfpError(f"{section}.fourcc must have four letters, such as MJPG, but is {config.fourcc!r}.")
        require_count(f"{section}.width", config.width)
        require_count(f"{section}.height", config.height)
        self._cv2 = load_library("cv2", f"The camera {name!r}", package="opencv-python-headless")
        self._name = f"The camera {name!r} ({config.index_or_path})"
        self._config = config
        self.shape = (config.height, config.width, 3)
        self._newest: tuple[float, NDArray] = (-math.inf, np.empty(0))  # With the time at which it came.

    @contextmanager
    def capturing(self) -> Iterator[None]:
        capture = self._opened()
        has_a_frame = threading.Event()
        is_over = threading.Event()
        thread = threading.Thread(target=self._read, args=(capture, has_a_frame, is_over), daemon=True)
        thread.start()
        try:
            if not has_a_frame.wait(_FIRST_FRAME):
                raise PfpError(f"{self._name} gives no frames.")
            height, width, _ = self._newest[1].shape
            if (height, width) != self.shape[:2]:
                raise PfpError(f"{self._name} gives {width}x{height} pixels, and not {self.shape[1]}x{self.shape[0]}.")
            time.sleep(max(0, self._config.warmup_s))
            yield
        finally:
            is_over.set()
            thread.join(_CLOSING)

    def latest(self) -> NDArray[np.uint8] | None:
        """Return the newest (height, width, 3) frame, in RGB. None stops a policy, but lets the arm go home."""
        came_at, frame = self._newest
        return frame if time.monotonic() - came_at <= _OLDEST_FRAME else None

    def _opened(self) -> Any:
        cv2 = self._cv2
        config = self._config
        cv2.setNumThreads(1)
        capture = cv2.VideoCapture(config.index_or_path)
        if not capture.isOpened():
            raise PfpError(f"{self._name} cannot be opened.")
        if config.fourcc:
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*config.fourcc))
        is_on_its_side = abs(config.rotation) == 90
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, config.height if is_on_its_side else config.width)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, config.width if is_on_its_side else config.height)
        capture.set(cv2.CAP_PROP_FPS, config.fps)
        if not math.isclose(rate := capture.get(cv2.CAP_PROP_FPS), config.fps, rel_tol=1e-3):
            capture.release()
            raise PfpError(f"{self._name} runs at {rate:g} frames a second, and not {config.fps:g}. Try fourcc:MJPG.")
        return capture

    def _read(self, capture: Any, has_a_frame: threading.Event, is_over: threading.Event) -> None:
        """It also releases the capture, which no other thread may do during a read."""
        try:
            while not is_over.is_set():
                is_read, frame = capture.read()
                if not is_read:
                    is_over.wait(_BETWEEN_TRIES)
                    continue
                rgb = self._cv2.cvtColor(frame, self._cv2.COLOR_BGR2RGB)
                self._newest = (time.monotonic(), np.rot90(rgb, -self._config.rotation // 90))
                has_a_frame.set()
        finally:
            capture.release()
