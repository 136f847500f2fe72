"""Naming the runs of a Hydra sweep."""

import hashlib
import re
from collections.abc import Collection, Sequence

from hydra.types import RunMode
from omegaconf import OmegaConf

from pfp.cli.config.column_keys import unescaped
from pfp.cli.config.compose import Composed
from pfp.cli.config.overrides import for_hydra, key_of, parsed, without_protocol
from pfp.core.config_keys import is_under
from pfp.runs.drift import HARMLESS

_LONGEST_NAME = 100


def name_in_sweep(composed: Composed, arguments: Sequence[str]) -> str | None:
    """Name this job's run. None outside a sweep, or where the user gives each job its name."""
    if composed.hydra.mode != RunMode.MULTIRUN:
        return None
    overrides = parsed(for_hydra("train", arguments, sweeping=True))
    swept_keys = {key_of(override) for override in overrides if override.is_sweep_override()}
    swept_keys.update(composed.hydra.sweeper.get("params") or ())
    if "run_name" in swept_keys or OmegaConf.is_interpolation(composed.config, "run_name"):
        return None
    of_the_job = list(map(without_protocol, composed.hydra.overrides.task))
    return sweep_run_name(composed.config.run_name or "sweep", of_the_job, swept_keys)


def sweep_run_name(prefix: str, overrides: Sequence[str], swept_keys: Collection[str]) -> str:
    """Make a name of a job's overrides, so that a repeated sweep finds its runs whatever their order.

    Keys that do not alter the experiment count only if they are swept. The precision always counts.
    """
    words = []
    for override in overrides:
        key, _, value = unescaped(override).lstrip("+").partition("=")
        if key in swept_keys or key == "precision" or not is_under(key, HARMLESS):
            words.append(f"{key}={value}")
    if not words:
        return prefix

    name = ",".join(sorted(words))
    readable = re.sub(r"[^\w.=,+-]+", "_", name, flags=re.ASCII)[:_LONGEST_NAME]
    if readable == name:
        return f"{prefix}-{name}"
    # Two jobs must not share a name just because symbols were dropped from it.
    return f"{prefix}-{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
