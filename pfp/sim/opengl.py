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

_BACKENDS = ("egl", "osmesa", "cgl", "glfw")  # MuJoCo has a module for each.
_BY_PLATFORM = {"linux": ("egl", "osmesa"), "darwin": ("cgl",)}
_EGL_DEVICE = "MUJOCO_EGL_DEVICE_ID"
_TRIAL = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8).close()"


def find_backend() -> str | None:
    """The backend that `MUJOCO_GL` names, or else the platform's first; None if it cannot render here."""
    chosen = os.environ.get("MUJOCO_GL")
    candidates = (chosen,) if chosen else _BY_PLATFORM.get(sys.platform, ("glfw",))
    return next(filter(_renders, (name.lower() for name in candidates if name.lower() in _BACKENDS)), None)


@cache
def _renders(backend: str, egl_device: str | None = None) -> bool:
    # In a process of its own: MuJoCo fixes its backend on import, and a broken driver can crash or hang.
    variables = {**os.environ, "MUJOCO_GL": backend, **({_EGL_DEVICE: egl_device} if egl_device else {})}
    try:
        trial = subprocess.run([sys.executable, "-c", _TRIAL], env=variables, capture_output=True, timeout=60)
    except subprocess.TimeoutExpired:
        return False
    return trial.returncode == 0


def require_backend(purpose: str) -> str:
    if backend := find_backend():
        return backend
    chosen = os.environ.get("MUJOCO_GL")
    raise PfpError(
        f"{purpose} needs OpenGL, and {f'MUJOCO_GL={chosen} does not render' if chosen else 'none renders'} here. On "
        "Debian or Ubuntu, run `apt install libegl1 libgl1-mesa-dri libopengl0`, which needs no GPU or display"
        + (", or unset MUJOCO_GL." if chosen else ".")
    )


def backend_for(cameras: Collection[str], videos: bool) -> str | None:
    """These rendered columns need one. Videos can do without."""
    if cameras:
        return require_backend(f"Observing {', '.join(cameras)}")
    if videos and find_backend() is None:
        log.warning("OpenGL is not available (see MUJOCO_GL), so videos are drawn from ray-cast depth.")
    return find_backend() if videos else None


@contextmanager
def rendering_on(gpu: int | None) -> Iterator[None]:
    """Simulators that start in this block render on the CUDA device `gpu`, where MuJoCo would take the first for all.

    The user's own MUJOCO_EGL_DEVICE_ID stands, and so does the first device where EGL has no such one.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    number = str(gpu or 0)
    if gpu is not None and gpu < len(visible) and visible[gpu].strip().isdecimal():
        number = visible[gpu].strip()  # EGL counts the machine's devices, and CUDA only the visible ones.
    is_chosen = number != "0" and _EGL_DEVICE not in os.environ and _renders("egl", number)
    if is_chosen:
        os.environ[_EGL_DEVICE] = number
    try:
        yield
    finally:
        if is_chosen:
            del os.environ[_EGL_DEVICE]


@contextmanager
def using_opengl(backend: str) -> Iterator[None]:
    """For importing MuJoCo, which loads this backend. With `disable` it loads none, until a `Painter` needs one."""
    before = os.environ.get("MUJOCO_GL")
    os.environ["MUJOCO_GL"] = backend
    try:
        yield
    finally:
        del os.environ["MUJOCO_GL"]
        if before is not None:
            os.environ["MUJOCO_GL"] = before
