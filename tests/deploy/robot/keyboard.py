"""A pseudo-terminal in the place of the operator's."""

import os
import pty
import select
import termios
from contextlib import contextmanager
from unittest import mock

PAUSE = " "
TAKE_OVER = "\t"
HAND_BACK = "p"
END = "\n"


@contextmanager
def keyboard():
    """Yield a function that presses a key. The terminal must be left as it was found."""
    keys, terminal = pty.openpty()

    def press(key):
        os.write(keys, key.encode())
        assert select.select([terminal], [], [], 30)[0], "The terminal waits for a whole line."

    with os.fdopen(keys), os.fdopen(terminal) as stdin, mock.patch("sys.stdin", stdin):
        mode = termios.tcgetattr(stdin)
        try:
            yield press
        finally:
            assert termios.tcgetattr(stdin) == mode
