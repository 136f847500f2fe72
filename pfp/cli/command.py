"""Running a command from `sys.argv`, through Hydra's own entry point, which brings sweeps and launchers."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pfp.cli.config.column_keys import unescaped
from pfp.cli.config.compose import CONFIG_PATH, HYDRA_VERSION, Composed, explaining_errors
from pfp.cli.config.overrides import for_hydra
from pfp.cli.config.plugins import config_folders, import_plugins
from pfp.cli.config.sources import searching
from pfp.cli.console import print_logs, short_errors
from pfp.cli.help import help_text
from pfp.core.errors import PfpError
from pfp.core.processes import own_this_process
from pfp.training.cluster.slurm import submitting


def run_command(command: str, action: Callable[[Composed], Any]) -> None:
    """Call `action` with conf/<command>.yaml under the overrides in `sys.argv`."""
    own_this_process()
    print_logs()
    if {"-h", "--help"} & set(sys.argv):
        with suppress(BrokenPipeError):  # As under `| head`.
            print(help_text(command, sys.argv[1:]), flush=True)
        return
    typed_argv = sys.argv
    sweeping = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(typed_argv))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # So that errors reach us, and are not printed by Hydra.

    def job(config: DictConfig) -> Any:
        # Inside Hydra, which adds a line to every error that passes through it. A sweep's launcher needs to see them.
        with nullcontext() if sweeping else short_errors():
            import_plugins(config.plugins)
            return action(Composed(command, config, HydraConfig.get()))

    try:
        with short_errors():
            arguments = for_hydra(command, typed_argv[1:], sweeping)
            folders = [*_config_dir(arguments), *config_folders(arguments)]
            sys.argv = [typed_argv[0], *arguments]
            printing = _with_names_as_typed() if {"--cfg", "-c"} & set(arguments) else nullcontext()
            to_slurm = {"hydra/launcher=slurm", "hydra/launcher=submitit_slurm"} & set(arguments)
            launching = submitting() if sweeping and to_slurm else nullcontext()
            with explaining_errors(command, arguments, folders), searching(folders), printing, launching:
                hydra.main(CONFIG_PATH, command, version_base=HYDRA_VERSION)(job)()
    finally:
        sys.argv = typed_argv


@contextmanager
def _with_names_as_typed() -> Iterator[None]:
    """Undo the escapes in the config that Hydra prints."""
    with redirect_stdout(io.StringIO()) as printed:
        yield
    print(unescaped(printed.getvalue()), end="")


def _config_dir(arguments: Sequence[str]) -> list[Path]:
    """Return the folder that Hydra's flag names, if any. Hydra itself would search it last."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", dest="folder", type=Path)
    parser.add_argument("--cfg", "-c")  # Or argparse would take `-c` for the start of `-cd`.
    folder = parser.parse_known_args(arguments)[0].folder
    if folder is not None and not folder.is_dir():
        raise PfpError(f"--config-dir {folder} is not a folder.")
    return [] if folder is None else [folder.absolute()]
