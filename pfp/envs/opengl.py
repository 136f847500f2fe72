"""Finding an OpenGL backend that MuJoCo can render with."""

import os
import subprocess
import sys
from functools import cache

_BY_PLATFORM = {"linux": ("egl", "osmesa"), "darwin": ("cgl",)}
_TRIAL = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8).close()"


def find_backend() -> str | None:
    """The backend that `MUJOCO_GL` names, or else the platform's first; None if it cannot render here."""
    chosen = os.environ.get("MUJOCO_GL")
    candidates = (chosen,) if chosen else _BY_PLATFORM.get(sys.platform, ("glfw",))
    return next(filter(_renders, candidates), None)


@cache
def _renders(backend: str) -> bool:
    # In a process of its own: MuJoCo fixes its backend on import, and a broken driver can crash or hang.
    try:
        trial = subprocess.run(
            [sys.executable, "-c", _TRIAL], env={**os.environ, "MUJOCO_GL": backend}, capture_output=True, timeout=60
        )
    except subprocess.TimeoutExpired:
        return False
    return trial.returncode == 0
