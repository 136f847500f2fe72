"""`pfp improve`."""

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.errors import Interrupted


def main() -> None:
    run_command("improve", _improve)


def _improve(composed: Composed) -> None:
    from pfp.api import improve_composed  # Only now, so that a mistyped key is answered at once.

    try:
        improve_composed(composed)
    except Interrupted as stop:
        raise Interrupted(f"{stop} To continue: repeat the command") from None
