"""Finding an OpenGL backend that MuJoCo can render with."""

import logging
import os
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache

from pfp.core.errors import PfpError

log = logging.getLogger(__name__)

_BACKEND_VARIABLE = "MUJOCO_GL"
_EGL_DEVICE_VARIABLE = "MUJOCO_EGL_DEVICE_ID"
_KNOWN_BACKENDS = ("egl", "osmesa", "cgl", "glfw")  # MuJoCo has a module for each.
_BACKENDS_BY_PLATFORM = {"linux": ("egl", "osmesa"), "darwin": ("cgl",)}
_TRIAL_PROGRAM = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8).close()"
_TRIAL_TIMEOUT = 60  # s


def find_backend() -> str | None:
    """Return a backend that renders on this machine, or None.

    If `MUJOCO_GL` is set, only that backend is tried. Otherwise the platform's usual ones are tried in turn.
    """
    requested = os.environ.get(_BACKEND_VARIABLE)
    candidates = (requested.lower(),) if requested else _BACKENDS_BY_PLATFORM.get(sys.platform, ("glfw",))
    for backend in candidates:
        if backend in _KNOWN_BACKENDS and _renders(backend):
            return backend
    return None


def require_backend(purpose: str) -> str:
    """Return a backend that renders, or refuse with a message that starts "`purpose` needs OpenGL"."""
    backend = find_backend()
    if backend:
        return backend

    problem = "none renders"
    remedy = "run `apt install libegl1 libgl1-mesa-dri libopengl0`, which needs no GPU or display"
    requested = os.environ.get(_BACKEND_VARIABLE)
    if requested:
        problem = f"MUJOCO_GL={requested} does not render"
        remedy += ", or unset MUJOCO_GL"
    raise PfpError(f"{purpose} needs OpenGL, and {problem} here. On Debian or Ubuntu, {remedy}.")


def backend_for(cameras: Collection[str], videos: bool) -> str | None:
    """Choose a simulator's backend. None means that it runs without OpenGL.

    Args:
        cameras: The observed columns that are rendered. They cannot do without a backend.
        videos: Whether episodes get a video. Videos use a backend if there is one.
    """
    if cameras:
        return require_backend(f"Observing {', '.join(cameras)}")
    if not videos:
        return None
    backend = find_backend()
    if backend is None:
        log.warning("OpenGL is not available (see MUJOCO_GL), so videos are drawn from ray-cast depth.")
    return backend


@contextmanager
def rendering_on(gpu: int | None) -> Iterator[None]:
    """Make the simulators that start in this block render on the CUDA device `gpu`.

    By itself, MuJoCo renders on the first device in every process. It still does if EGL cannot render on `gpu`, and a
    MUJOCO_EGL_DEVICE_ID that the user has set is left alone.
    """
    device = _egl_device_of(gpu)
    if device != "0" and _EGL_DEVICE_VARIABLE not in os.environ and _renders("egl", device):
        with _environment_variable(_EGL_DEVICE_VARIABLE, device):
            yield
    else:
        yield


@contextmanager
def using_opengl(backend: str) -> Iterator[None]:
    """Make MuJoCo load `backend` if it is first imported in this block.

    With "disable" it loads none, until a `Renderer` needs one.
    """
    with _environment_variable(_BACKEND_VARIABLE, backend):
        yield


@cache
def _renders(backend: str, egl_device: str | None = None) -> bool:
    """Try the backend in a new process, because MuJoCo fixes it on import and a broken driver can crash or hang."""
    environment = {**os.environ, _BACKEND_VARIABLE: backend}
    if egl_device:
        environment[_EGL_DEVICE_VARIABLE] = egl_device
    command = [sys.executable, "-c", _TRIAL_PROGRAM]
    try:
        trial = subprocess.run(command, env=environment, capture_output=True, timeout=_TRIAL_TIMEOUT)
    except subprocess.TimeoutExpired:
        return False
    return trial.returncode == 0


def _egl_device_of(gpu: int | None) -> str:
    """Translate CUDA's number, which counts only the visible devices, to EGL's, which counts all of the machine's."""
    if gpu is None:
        return "0"
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if gpu < len(visible_devices) and visible_devices[gpu].strip().isdecimal():
        return visible_devices[gpu].strip()
    return str(gpu)


@contextmanager
def _environment_variable(name: str, value: str) -> Iterator[None]:
    """Set one variable for a block. `mock.patch.dict` would also undo what imports in the block set in others."""
    previous = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if previous is None:
            del os.environ[name]
        else:
            os.environ[name] = previous
