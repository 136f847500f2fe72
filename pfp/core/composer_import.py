"""Importing Composer without giving it the process's signal handlers."""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module


def import_composer() -> None:
    """Composer takes over SIGINT and SIGTERM on import, which would disable a robot program's Ctrl-C handler.

    Only the main thread may set handlers, and Composer merely logs that it could not. Putting the old ones back would
    not do: Python cannot restore a handler that C code, such as ROS, installed.
    """
    if "composer" in sys.modules:
        return
    import_module("torch")  # By the caller's thread, not by the one below.
    logging.getLogger("composer.core.engine").addFilter(lambda record: "signal handler" not in record.getMessage())
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(import_module, "composer").result()
