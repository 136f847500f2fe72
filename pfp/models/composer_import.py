"""Importing this module imports Composer, and leaves the process's signal handlers as they were."""

import logging
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import torch  # noqa: F401  # Loaded by the caller's thread, not by the one below.


def _import_composer_without_its_signal_handlers() -> None:
    """Composer takes over SIGINT and SIGTERM on import, which would disable a robot program's Ctrl-C handler.

    Only the main thread may set handlers, and Composer merely logs that it could not. Putting the old ones back would
    not do: Python cannot restore a handler that C code, such as ROS, installed.
    """
    logging.getLogger("composer.core.engine").addFilter(lambda record: "signal handler" not in record.getMessage())
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(import_module, "composer").result()


_import_composer_without_its_signal_handlers()
