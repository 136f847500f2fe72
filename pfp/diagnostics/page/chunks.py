"""A policy's predicted chunks in some episodes, for the page to draw over the recorded actions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from einops import rearrange
from tqdm import tqdm

from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.data.column_names import entry_names
from pfp.data.settings import DatasetSettings
from pfp.data.table import Table
from pfp.diagnostics.page.listing import ListedDataset
from pfp.diagnostics.page.plots import MAX_ENTRIES
from pfp.diagnostics.page.scripts import packed
from pfp.evaluation.offline.data import read_as_trained, spec_for
from pfp.evaluation.offline.inference import RecordedInputs
from pfp.evaluation.offline.metrics import parts_of, summarize_errors
from pfp.evaluation.offline.names import MEAN, POLICY, REPEAT
from pfp.evaluation.offline.predictions import Predictions, counted_targets, every_step, predict_windows
from pfp.evaluation.offline.units import doubts_about_units
from pfp.evaluation.spacing import evenly_spaced
from pfp.geometry.rotations import written_near
from pfp.models.policy import Policy

# What says how the data is read, and is left for an evaluation to say. The model's own training settles the rest.
_READING_KEYS = ("columns", "mix_by_position", "flip_images", "allow_missing_chunks", "trust_meta", "cache")
_VALUE_KEYS = ("action_offset", "control_hz", "find_impacts")
_CAMERA_KEYS = ("intrinsics", "extrinsics", "depth_scale")
_CONSTANT_ERROR = 1e-6  # A part that the episode's mean action predicts so well says nothing about the policy.


@dataclass(frozen=True)
class EpisodeChunks:
    """One episode's chunks.

    Attributes:
        error: The policy's RMS error over that of the episode's mean action, averaged over the action's parts.
        content: What static/plots.js draws.
    """

    error: float | None
    content: dict[str, Any]


def predict_some(
    model: Policy, datasets: Sequence[ListedDataset], spec: Spec, settings: DatasetSettings, most: int | None
) -> tuple[dict[tuple[ListedDataset, int], EpisodeChunks], list[str]]:
    """Predict in up to `most` episodes that validate and as many others, or in all. `spec` is the page's.

    It also returns a warning for each dataset that seems to be in other units than the model's.
    """
    places = [(dataset, episode) for dataset in datasets for episode in dataset.table_positions]
    chosen = []
    for validates in (True, False):
        group = [place for place in places if _validates(*place) == validates]
        chosen += [group[index] for index in evenly_spaced(most, among=len(group))] if most and group else group

    chunks = {}
    warnings: list[str] = []
    with tqdm(desc="Predicting", total=len(chosen), unit="episode", delay=2) as progress:
        for dataset in dict.fromkeys(dataset for dataset, _ in chosen):
            episode_of = {dataset.episodes.numbers[episode]: episode for other, episode in chosen if other is dataset}
            entries = _page_entries(model, dataset, spec)
            typed = _settings_to_read(model, settings, list(episode_of))
            episodes, table = read_as_trained(model, dataset.episodes.path, typed)
            read_spec = spec_for(model, episodes, table, typed)
            warnings += islice(doubts_about_units(model, table, read_spec, dataset.episodes.path), 1)
            for position, number in enumerate(episodes.numbers):
                predictions = _predict(model, table, position, read_spec)
                was_trained_on = table.short_digest(read_spec.action_key, position) in model.description["trained_on"]
                chunks[dataset, episode_of[number]] = _described(model, predictions, entries, was_trained_on)
                progress.update()
    return chunks, warnings


def _predict(model: Policy, table: Table, episode: int, spec: Spec) -> Predictions:
    """Do as `predict_episode`, without its control with another episode's cameras, which the page does not draw."""
    windows = every_step(table, [episode], spec)
    recorded, predicted = predict_windows(model, RecordedInputs(model, table), windows, np.arange(len(windows)))
    counted = counted_targets(table, episode, spec)
    return Predictions(table.number_of(episode), recorded, predicted, counted, spec.action_offsets)


def _validates(dataset: ListedDataset, episode: int) -> bool:
    return dataset.uses.get(dataset.episodes.numbers[episode]) == "held out"


def _settings_to_read(model: Policy, settings: DatasetSettings, numbers: list[int]) -> DatasetSettings:
    kept = {key: getattr(settings, key) for key in (*_READING_KEYS, *_VALUE_KEYS)}
    for key in _CAMERA_KEYS:
        kept[key] = {camera: value for camera, value in getattr(settings, key).items() if camera in model.spec.keys}
    # A spike is a finding here, and no reason to show nothing.
    spikes = settings.spikes or model.description["reading"]["spikes"] or "keep"
    return replace(DatasetSettings(), **kept, episodes=numbers, exclude_episodes=[], failures="keep", spikes=spikes)


def _page_entries(model: Policy, dataset: ListedDataset, spec: Spec) -> list[int]:
    """Find, for each entry of the targets on the page, that entry among the model's."""
    key = model.spec.action_key
    if (key, model.spec.action_size) != (spec.action_key, spec.action_size):
        raise PfpError(
            f"The model predicts {model.spec.action_size} entries of {key!r}, and the targets here are "
            f"{spec.action_size} of {spec.action_key!r}. Pass data of its robot, with any dataset.columns it needs."
        )
    trained = model.description["names"].get(key) or []
    names = entry_names(dataset.episodes, key) or []
    is_reordered = len(set(names)) == spec.action_size and sorted(names) == sorted(trained)
    return [trained.index(name) for name in names] if is_reordered else list(range(spec.action_size))


def _described(model: Policy, predictions: Predictions, entries: list[int], was_trained_on: bool) -> EpisodeChunks:
    errors = {}
    if predictions.counted[:, : model.n_action_steps].any():
        parts = {str(name): part for name, part in parts_of(model).items()}
        errors = summarize_errors([predictions], parts, model.n_action_steps)["errors"]
    errors = {part: by_name for part, by_name in errors.items() if np.isfinite(by_name[POLICY])}
    ratios = [by_name[POLICY] / by_name[MEAN] for by_name in errors.values() if by_name[MEAN] > _CONSTANT_ERROR]

    chunks = written_near(predictions.predicted[POLICY], predictions.recorded, model.spec.action_parts)
    chunks = rearrange(chunks[..., entries[:MAX_ENTRIES]], "step horizon action -> action step horizon")
    content = {
        "values": packed(chunks.astype(np.float32)),
        "offsets": list(map(int, predictions.offsets)),
        "executed": model.n_action_steps,
        "period": model.n_action_steps * model.spec.stride,
        "wasTrainedOn": was_trained_on,
        "errors": [[part, by_name[POLICY], by_name[REPEAT], by_name[MEAN]] for part, by_name in errors.items()],
    }
    return EpisodeChunks(float(np.mean(ratios)) if ratios else None, content)
