"""Reading a dataset for evaluation the way that the model's training data was read."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from pfp.core.errors import PfpError
from pfp.data.checks.late_actions import find_lateness
from pfp.data.checks.spikes import spike_faults
from pfp.data.episodes import Episodes, are_one_rate
from pfp.data.instructions import distinct_instructions
from pfp.data.mapping import require_renamings_used
from pfp.data.sampling.split import load_mended_table, open_source
from pfp.data.settings import DatasetSettings
from pfp.data.table import Table
from pfp.models.policy import Policy
from pfp.runs.description import build_task

log = logging.getLogger(__name__)

_FLIPPABLE_FORMATS = ("robomimic", "LIBERO")


def read_as_trained(model: Policy, path: Path, typed: DatasetSettings) -> tuple[Episodes, Table]:
    """Read a dataset with the column names and corrections that the model was trained with.

    Args:
        path: The dataset. If it has validation episodes of its own, only those are read.
        typed: The user's `dataset.*` keys, which win over what the model recorded.
    """
    trained = model.description["reading"]
    settings = replace(
        typed,
        columns={**model.description["columns"], **typed.columns},
        libero_upside_down=trained["libero_upside_down"],
        spikes=typed.spikes or trained["spikes"],
    )
    episodes = _open_episodes(path, settings)
    require_renamings_used([episodes], typed.columns)
    if typed.flip_images is None and trained["flip_images"] is not None and model.spec.of_kind("image"):
        episodes = _flipped_as_trained(episodes, path, replace(settings, flip_images=trained["flip_images"]))

    rates = [typed.control_hz] if typed.control_hz else episodes.rates
    if model.spec.control_hz and not are_one_rate([model.spec.control_hz, *rates]):
        raise PfpError(
            f"{path} was recorded at {rates} Hz, and the model's data at {model.spec.control_hz:g} Hz. To compare "
            f"them step by step anyway, set dataset.control_hz={model.spec.control_hz:g}."
        )

    episodes = build_task(model).adapt(episodes)
    spec = model.spec
    if model.preprocessor.language:
        spec = replace(spec, language=model.preprocessor.language.knowing(distinct_instructions(episodes)))
    table = load_mended_table(episodes, spec, settings)
    if settings.spikes is None:
        for fault in spike_faults(table, model.spec):
            raise PfpError(f"In {path}: {fault}")
    if lateness := find_lateness(table, model.spec):
        log.warning(
            "Columns %s of these actions merely repeat what %r has shown, so a small error there proves nothing.",
            lateness.columns,
            lateness.against,
        )
    table.goal_rows = np.cumsum(table.lengths) - 1  # Each episode's last frame stands in for its task's goal.
    return episodes, table


def _open_episodes(path: Path, settings: DatasetSettings) -> Episodes:
    source = open_source(path, settings, is_mixed=True, only_valid=True)  # The model may have learnt from a mixture.
    return source.valid or source.train


def _flipped_as_trained(episodes: Episodes, path: Path, settings: DatasetSettings) -> Episodes:
    """Open the dataset again with training's `flip_images`, unless pfp flipped its images when it converted them."""
    is_upright_copy = "pfp_format_version" in episodes.metadata and episodes.metadata.get("images_upright")
    if is_upright_copy and settings.flip_images:
        return episodes
    if episodes.format_name in _FLIPPABLE_FORMATS or not settings.flip_images:
        return _open_episodes(path, settings)
    raise PfpError(
        f"The model was trained with dataset.flip_images=true, which does not apply to {path}. If its images are "
        "the way up that the model saw them, pass dataset.flip_images=false."
    )
