"""What a command prints, and how it exits."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tqdm import tqdm

from pfp.core import limits
from pfp.core.errors import Interrupted, PfpError, RangeWarning

EXIT_MISMATCH = 1
EXIT_MISTAKE = 2
EXIT_NOT_FINISHED = 75  # EX_TEMPFAIL: the same command will carry on.

_format_as_python = warnings.formatwarning


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        stream = sys.stderr if is_warning else sys.stdout
        with suppress(OSError):  # A closed terminal or pipe must not keep a robot from stopping, or a run from saving.
            tqdm.write(("warning: " if is_warning else "") + record.getMessage(), stream)
            stream.flush()


def print_logs() -> None:
    """Show pfp's messages, without breaking a progress bar. Ranks other than 0 show only warnings."""
    logger = logging.getLogger("pfp")
    logger.handlers = [_Console()]
    logger.propagate = False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
    warnings.formatwarning = _format_warning


def _format_warning(message: Warning | str, category: type[Warning], *place: Any, **line: Any) -> str:
    """A command's user has no use for the line of pfp that met an unusual input."""
    if issubclass(category, RangeWarning):
        return f"warning: {message}\n"
    return _format_as_python(message, category, *place, **line)


def _short_message(error: Exception) -> str | None:
    """Word an error that the user can fix. Return None for a failure of pfp's own."""
    if isinstance(error, RecursionError):
        return f"A config file or another input is nested far more than {limits.NESTING} levels deep."
    # torch has no one class for this.
    if isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", str(error)):
        first_line = str(error).partition("\n")[0][:300]
        return f"Out of memory ({first_line}). Lower dataloader.batch_size, or the size of the model or its inputs."
    return None if isinstance(error, RuntimeError) else str(error)


@contextmanager
def short_errors() -> Iterator[None]:
    """End on a user's mistake or a stop with a few lines. PFP_TRACEBACK=1 keeps the traceback."""
    try:
        yield
    except (PfpError, OSError, MemoryError, RuntimeError) as error:
        message = _short_message(error)
        if message is None or os.environ.get("PFP_TRACEBACK") == "1":
            raise
        print(f"error: {message}", file=sys.stderr)
        sys.exit(EXIT_MISTAKE)
    except (Interrupted, KeyboardInterrupt) as stop:
        print(" ".join(filter(None, ["Stopped before the end.", str(stop)])), file=sys.stderr)
        sys.exit(EXIT_NOT_FINISHED)
