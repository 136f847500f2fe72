"""Reading a dataset for evaluation: with the training's corrections and exclusions, and by its own names and timing."""

import logging
from dataclasses import replace
from pathlib import Path

from pfp.core.columns import DataDescription, entry_labels
from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.data.checks.late_actions import find_action_lag
from pfp.data.checks.spikes import spike_faults
from pfp.data.description import find_action_offset
from pfp.data.earlier_training import EarlierTraining, require_same_names
from pfp.data.episodes import Episodes, are_one_rate
from pfp.data.instructions import distinct_instructions
from pfp.data.sampling.split import load_table_without_spikes, open_source
from pfp.data.settings import DatasetSettings
from pfp.data.table import Table
from pfp.data.typed_marks import require_columns_used, typed_marks
from pfp.evaluation.offline.predictions import last_rows
from pfp.evaluation.offline.settings import refuse_settled_keys, with_typed_cameras
from pfp.models.model import Model
from pfp.models.policy import Policy
from pfp.runs.description import build_task

log = logging.getLogger(__name__)

_FLIPPABLE_FORMATS = ("robomimic", "LIBERO")


def read_as_trained(model: Policy, path: Path, typed: DatasetSettings) -> tuple[Episodes, Table]:
    """Load what `open_as_trained` opens, with its spikes fixed as in training."""
    episodes = open_as_trained(model, path, typed)
    settings = _settings_as_trained(model, typed)
    spec = with_typed_cameras(model.spec, episodes, typed)
    if model.preprocessor.language:
        spec = replace(spec, language=model.preprocessor.language.knowing(distinct_instructions(episodes)))
    table = load_table_without_spikes(episodes, spec, settings)
    if settings.spikes is None:
        for fault in spike_faults(table, model.spec, settings.find_impacts):
            raise PfpError(f"In {path}: {fault}")
    table.goal_rows = last_rows(table)
    return episodes, table


def open_as_trained(model: Model, path: Path, typed: DatasetSettings) -> Episodes:
    """Open a dataset with the column names and corrections that the model was trained with.

    Args:
        path: The dataset. If it has validation episodes of its own, only those are read.
        typed: The user's `dataset.*` keys, which win over what the model recorded.
    """
    refuse_settled_keys(model.spec, typed)
    trained = model.description["reading"]
    settings = _settings_as_trained(model, typed)
    episodes = _open_episodes(model, path, settings)
    require_columns_used([episodes], typed_marks(settings.columns) | typed.columns, model.description["columns"])
    if typed.flip_images is None and trained["flip_images"] is not None and model.spec.of_kind("image"):
        episodes = _flipped_as_trained(model, episodes, path, replace(settings, flip_images=trained["flip_images"]))

    rates = [typed.control_hz] if typed.control_hz else episodes.rates
    if model.spec.control_hz and not are_one_rate([model.spec.control_hz, *rates]):
        raise PfpError(
            f"{path} was recorded at {rates} Hz, and the model's data at {model.spec.control_hz:g} Hz. To compare "
            f"them step by step anyway, set dataset.control_hz={model.spec.control_hz:g}."
        )

    episodes = build_task(model).adapt(episodes)
    if not settings.mix_by_position:
        require_same_names(model.description["names"], episodes)
    return episodes


def _settings_as_trained(model: Model, typed: DatasetSettings) -> DatasetSettings:
    trained = model.description["reading"]
    return replace(
        typed,
        columns={**model.description["columns"], **typed.columns},
        libero_upside_down=trained["libero_upside_down"],
        spikes=typed.spikes or trained["spikes"],
    )


def _open_episodes(model: Model, path: Path, settings: DatasetSettings) -> Episodes:
    source = open_source(
        path,
        settings,
        is_mixed=True,  # The model may have learnt from a mixture.
        only_valid=True,
        is_imitated=lambda episodes: model.declaration.imitates,
        earlier=EarlierTraining.of(model.description),
    )
    return source.valid or source.train


def spec_for(model: Policy, episodes: Episodes, table: Table, typed: DatasetSettings) -> Spec:
    """Return the model's spec, with the offsets at which this dataset holds the actions that the model predicts."""
    trained = DataDescription.from_json(model.description["data_description"]).action_offset.value
    offset = typed.action_offset
    if offset is None:
        digests = {table.short_digest(model.spec.action_key, episode) for episode in range(len(episodes))}
        is_training_data = not digests.isdisjoint(model.description["trained_on"])
        offset = trained if is_training_data else _offset_in_new_data(model, episodes, typed, trained)
    if offset != trained:
        log.info(
            "%s is read with dataset.action_offset=%d, and training's data was with %d.", episodes.path, offset, trained
        )
    spec = replace(model.spec, action_offsets=tuple(step + offset - trained for step in model.spec.action_offsets))

    if lateness := find_action_lag(table, spec):
        log.warning(
            "In these actions, %s merely repeat what %r has shown, so a small error there proves nothing.",
            entry_labels(table.names.get(spec.action_key), lateness.columns),
            lateness.against,
        )
    return spec


def _offset_in_new_data(model: Policy, episodes: Episodes, typed: DatasetSettings, trained: int) -> int:
    """Add to the dataset's own lateness the steps by which the model was taught to act ahead."""
    lateness = find_action_offset(episodes, model.spec, typed).value
    lead = model.description["reading"]["action_lead"]
    if lead is None and lateness != trained:
        raise PfpError(
            f"The model was trained with dataset.action_offset={trained}, and the actions in {episodes.path} are late "
            f"by {lateness} steps. If that offset made up for late actions, set dataset.action_offset={lateness}. If "
            f"it was to act ahead, set dataset.action_offset={lateness + trained}."
        )
    return max(0, lateness + (lead or 0))


def _flipped_as_trained(model: Model, episodes: Episodes, path: Path, settings: DatasetSettings) -> Episodes:
    """Open the dataset again with training's `flip_images`, unless pfp flipped its images when it converted them."""
    is_upright_copy = "pfp_format_version" in episodes.metadata and episodes.metadata.get("images_upright")
    if is_upright_copy and settings.flip_images:
        return episodes
    if episodes.format_name in _FLIPPABLE_FORMATS or not settings.flip_images:
        return _open_episodes(model, path, settings)
    raise PfpError(
        f"The model was trained with dataset.flip_images=true, which does not apply to {path}. If its images are "
        "the way up that the model saw them, pass dataset.flip_images=false."
    )
