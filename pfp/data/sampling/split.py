"""Training and validation windows, which never share an episode or a copy of one."""

import hashlib
import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, counted
from pfp.core.randomness import permutations, rng_keys_at
from pfp.core.spec import Spec
from pfp.data.checks.idleness import skipped_steps
from pfp.data.checks.spikes import without_spikes
from pfp.data.corrections import CorrectionSettings, repeats_for
from pfp.data.earlier_training import EarlierTraining
from pfp.data.episodes import MODEL_LABELLED, Episodes, ReadOptions
from pfp.data.failures import without_failures
from pfp.data.formats import made_local, open_with, with_columns
from pfp.data.known_states import join_known_states
from pfp.data.mapping import mapped_names, needed_mapping, sliced_by_name
from pfp.data.mixing import in_models_order, match_joints
from pfp.data.numbering import EpisodeChoice
from pfp.data.sampling.goals import episode_labels, task_goal_rows
from pfp.data.sampling.holdout import HoldOut, drop_trained_episodes, identifying_digests
from pfp.data.sampling.windows import Augmentation, Mixture, Windows
from pfp.data.settings import DatasetSettings
from pfp.data.table import REPLAYED_EPISODES, SHORT_DIGEST_LENGTH, Table, load_table
from pfp.data.training_columns import TrainingColumns, require_alike
from pfp.data.typed_marks import require_columns_used, without_absent_marks

log = logging.getLogger(__name__)

_FINGERPRINT_LENGTH = 16


@dataclass
class Source:
    """One dataset, and the episodes that it sets apart for validation, if it does."""

    train: Episodes
    valid: Episodes | None

    def map(self, change: Callable[[Episodes], Episodes]) -> "Source":
        """Apply `change` to both sides."""
        return Source(change(self.train), change(self.valid) if self.valid else None)


@dataclass
class Split:
    """The windows of all datasets that a run trains on, and those that it validates on, if any."""

    train: Mixture
    valid: Mixture | None

    def labelled(self) -> "Split":
        """Leave out the videos, which have no actions."""
        valid = self.valid.labelled() if self.valid else None
        return Split(self.train.labelled(), valid or None)

    @property
    def fingerprint(self) -> str:
        """A hash of the values that are trained and validated on, wherever and however they are stored."""
        digests = []
        for side in filter(None, [self.train, self.valid]):
            for windows in side.parts:
                digests.append([windows.table.digest(episode) for episode in windows.episodes])
        return hashlib.sha256(repr(digests).encode()).hexdigest()[:_FINGERPRINT_LENGTH]

    @property
    def summary(self) -> str:
        """One line for the log."""
        observations = self.train.parts[0].spec.observations
        observed = ", ".join(f"{observation.key} {observation.shape}" for observation in observations)
        n_valid = self.valid.n_episodes if self.valid else 0
        return (
            f"{counted(self.train.n_episodes, 'episode')} ({len(self.train):,} steps) to train on and "
            f"{n_valid} to validate; observing {observed}"
        )


def open_source(
    path: Path,
    settings: DatasetSettings,
    allow_raw: bool = False,
    with_next: bool = False,
    is_mixed: bool = False,
    only_valid: bool = False,
    choice: EpisodeChoice | None = None,
    is_imitated: Callable[[Episodes], bool] | None = None,
    earlier: EarlierTraining | None = None,
    names: Mapping[str, Sequence[str]] | None = None,
) -> Source:
    """Open the datasets in `train/` and `valid/` (or `val/`) under `path`, or else the one at `path`.

    Each of two folders counts its episodes by itself, so the settings choose episodes in `train/` only.

    Args:
        allow_raw, with_next: As in `ReadOptions`.
        is_mixed: Other datasets are opened too, for which a renaming in `settings.columns` may be meant.
        only_valid: Open `valid/`, if there is one, as if it were the whole dataset.
        choice: In place of the one in `settings`.
        is_imitated: Tells whether `dataset.failures` applies to the dataset. Without it, failures are kept.
        earlier: Of a trained model that the dataset is read for.
        names: By column, the entries that the slices in `settings.columns` took from another dataset.
    """
    choice = choice or EpisodeChoice.parse(settings.episodes, settings.exclude_episodes)
    path, options = made_local(path, _read_options(settings, allow_raw, with_next, choice))
    wanted = {**(names or {}), **(earlier.names_made_by(settings.columns) if earlier else {})}

    def open_episodes(location: Path, read_options: ReadOptions) -> Episodes:
        episodes = open_with(location, read_options)
        columns = without_absent_marks(episodes, settings.columns)
        if is_mixed:
            columns = needed_mapping(episodes, columns)
        if not settings.mix_by_position:
            columns = sliced_by_name(episodes, columns, wanted)
        episodes = with_columns(episodes, columns, is_mixed)
        wanted.update(mapped_names(episodes, columns) | wanted)  # The validation side follows the training side.
        return join_known_states(episodes)

    def reopen(episodes: Episodes, numbers: Collection[int]) -> Episodes:
        return open_episodes(episodes.path, replace(episodes.options, choice=episodes.options.choice.narrowed(numbers)))

    source = _open_sides(path, options, open_episodes, settings.valid_filter_key, only_valid)
    if earlier:
        source.train = earlier.without_excluded(source.train, settings, reopen)
    if settings.failures == "skip" and is_imitated and is_imitated(source.train):
        source = Source(*without_failures(source.train, source.valid, reopen, settings.corrections))
    if earlier and not settings.mix_by_position:
        return source.map(partial(in_models_order, trained=earlier.names))
    return source


def _open_sides(
    path: Path,
    options: ReadOptions,
    open_episodes: Callable[[Path, ReadOptions], Episodes],
    valid_filter_key: str | None,
    only_valid: bool,
) -> Source:
    if (path / "train").exists():
        folder = next((path / name for name in ("valid", "val") if (path / name).exists()), None)
        if folder and only_valid:
            return Source(open_episodes(folder, options), None)
        train = open_episodes(path / "train", options)
        everything = replace(options, choice=EpisodeChoice(is_settable=False))
        return Source(train, open_episodes(folder, everything) if folder else None)

    train = open_episodes(path, options)
    if valid_filter_key:
        return Source(train, open_episodes(path, replace(options, filter_key=valid_filter_key)))
    return Source(train, None)


def _read_options(settings: DatasetSettings, allow_raw: bool, with_next: bool, choice: EpisodeChoice) -> ReadOptions:
    return ReadOptions(
        filter_key=settings.filter_key,
        flip_images=settings.flip_images,
        allow_missing_chunks=settings.allow_missing_chunks,
        allow_raw=allow_raw,
        libero_upside_down=settings.libero_upside_down,
        with_next=with_next,
        trust_meta=settings.trust_meta,
        choice=choice,
    )


def open_sources(
    paths: Sequence[Path],
    settings: DatasetSettings,
    is_imitated: Callable[[Episodes], bool] | None = None,
    earlier: EarlierTraining | None = None,
) -> list[Source]:
    """Open the datasets of a run as `open_source` does, with the entries of their vectors in one order."""
    choices = EpisodeChoice.for_each(len(paths), settings.episodes, settings.exclude_episodes)
    open_one = partial(open_source, is_mixed=len(paths) > 1, is_imitated=is_imitated, earlier=earlier)
    sources = []
    names: dict[str, Sequence[str]] = {}
    for path, choice in zip(paths, choices, strict=True):
        sources.append(open_one(path, settings, choice=choice, names=names))
        names = mapped_names(sources[-1].train, settings.columns) | names
    datasets = [source.train for source in sources]
    require_columns_used(datasets, settings.columns, earlier.columns if earlier else {})
    if settings.mix_by_position:
        return sources
    return [source.map(partial(match_joints, datasets=datasets)) for source in sources]


def load_table_without_spikes(episodes: Episodes, spec: Spec, settings: DatasetSettings) -> Table:
    """Load a dataset's table, and fix its spikes if the settings ask for that."""
    table = load_table(episodes, spec, settings.cache)
    table.numbers = episodes.numbers
    table.replayed = episodes.metadata.get(REPLAYED_EPISODES, ())
    table.window_stride = settings.window_stride
    table.skipped_steps = skipped_steps(table, spec, bool(settings.trim_idle))
    return without_spikes(table, spec, settings.find_impacts) if settings.spikes == "interpolate" else table


def split_sources(
    sources: Sequence[Source],
    spec: Spec,
    settings: DatasetSettings,
    augmentations: Sequence[Augmentation] = (),
    task_by: str | None = None,
    seen: Collection[str] = (),
    declared_columns: Sequence[str] = (),
    imitates: bool = True,
) -> Split:
    """Cut datasets into training and validation windows. A source that sets no episodes apart has some held out.

    Args:
        augmentations: Applied to the training batches only.
        task_by: What tells a dataset's tasks apart, if goals come from tasks. See `episode_labels`.
        seen: The short digests of the episodes that the first weights were trained on, which cannot validate.
        declared_columns: The further columns that the model reads in training.
        imitates: Whether the model learns to act as the data does, and so must tell corrections from mistakes.
    """
    replayed = {digest for source in sources for digest in source.train.metadata.get(REPLAYED_EPISODES, ())}
    seen = set() if settings.validate_on_seen else {*seen, *replayed}
    hold_out = HoldOut(settings.train_fraction, seen)
    train = []
    valid = []
    training_columns = TrainingColumns(
        declared_columns, settings.sample_weight, settings.corrections if imitates else None
    )

    def load(episodes: Episodes, position: int) -> Table:
        table = load_table_without_spikes(episodes, spec, settings)
        if settings.trim_idle is None:
            table.skipped_steps = skipped_steps(table, spec, None)
        table.position_in_mix = position
        training_columns.add_to(table, episodes, spec)
        return table

    for position, source in enumerate(sources):
        table = load(source.train, position)
        order = split_order(len(source.train), settings.split_seed)
        if MODEL_LABELLED in (source.valid or source.train).metadata and not settings.validate_on_model_labels:
            log.info("%s is model-labelled, so it does not validate.", (source.valid or source.train).path)
        elif source.valid is not None:
            valid_table = load(source.valid, position)
            _set_task_goals(valid_table, source.valid, spec, task_by, preferred=[])
            valid.append(Windows(valid_table, range(len(source.valid)), spec))
        elif settings.train_fraction < 1 and not table.replayed:  # A replay is nearly a copy of a training episode.
            group_labels = _group_labels(source.train, settings.group_by)
            digests = identifying_digests(table, spec)
            held_out = hold_out.choose(
                _with_samples(order, table), digests, group_labels, _corrected(order, table)[-1:]
            )
            order = [episode for episode in order if episode not in held_out]
            if held_out:
                valid.append(Windows(table, sorted(held_out), spec))

        train_episodes = sorted(_limit_episodes(order, settings.max_episodes))
        n_replayed = sum(digest[:SHORT_DIGEST_LENGTH] in replayed for digest in identifying_digests(table, spec))
        require_split_to_fit_replays(source, n_replayed, settings)
        _set_task_goals(table, source.train, spec, task_by, preferred=train_episodes)
        train.append(Windows(table, train_episodes, spec, augmentations))

    if not settings.validate_on_seen:
        valid = drop_trained_episodes(valid, train, seen)
    for windows, source in zip(train, sources, strict=True):
        _require_windows(windows, source.train.path)
    _weigh_corrections(train, settings.corrections, settings.weights)
    require_alike([windows.table for windows in (*train, *valid)])
    if settings.sample_weight:
        _scale_sample_weights(train, valid, settings.sample_weight)
        if valid and not any(windows.sample_weights().any() for windows in valid):
            log.warning("No validation: every held-out sample has the weight 0.")
            return Split(Mixture(train, settings.weights), None)
    return Split(Mixture(train, settings.weights), _validation_mixture(valid, settings.train_fraction))


def _weigh_corrections(train: Sequence[Windows], settings: CorrectionSettings, weights: Sequence[float] | None) -> None:
    corrections = sum(len(windows.corrections()) for windows in train)
    if not corrections or settings.share is None:
        return
    others = sum(len(windows) for windows in train if windows.table.labelled) - corrections
    times = repeats_for(settings.share, corrections, others)
    for windows in train:
        windows.repeat_corrections(times)
    shares = [len(windows.corrections()) / len(windows) for windows in train]
    percent = 100 * np.average(shares, weights=weights or [len(windows) for windows in train])
    log.info("Corrections: %d samples, each taken %.1f times, make %.0f%% of an epoch.", corrections, times, percent)


def _with_samples(episodes: list[int], table: Table) -> list[int]:
    """Leave out the episodes that would count in no metric: none of their steps has a weight, or is imitated."""
    if table.sample_weights is not None:
        episodes = _with_any(table.sample_weights > 0, episodes, table)
    return episodes if table.segments is None else _with_any(table.segments.is_imitated, episodes, table)


def _corrected(episodes: list[int], table: Table) -> list[int]:
    return [] if table.segments is None else _with_any(table.segments.is_correction, episodes, table)


def _with_any(of_rows: NDArray[np.bool_], episodes: list[int], table: Table) -> list[int]:
    has_any = np.logical_or.reduceat(of_rows, table.first_rows)
    return [episode for episode in episodes if has_any[episode]]


def _scale_sample_weights(train: Sequence[Windows], valid: Sequence[Windows], name: str) -> None:
    """Give the training samples a mean weight of 1, so that the loss and the learning rate keep their scale."""
    by_dataset = [windows.sample_weights() for windows in train if windows.table.labelled]
    weights = np.concatenate(by_dataset) if by_dataset else np.ones(1)
    if not weights.any():
        raise PfpError(f"dataset.sample_weight={name} is 0 for every training sample, so nothing would be learnt.")
    for table in {id(windows.table): windows.table for windows in (*train, *valid)}.values():
        if table.labelled and table.sample_weights is not None:
            table.sample_weights = (table.sample_weights / weights.mean(dtype=np.float64)).astype(np.float32)
    log.info("Samples are weighted by %r. %d of %d have the weight 0.", name, np.sum(weights == 0), len(weights))


def require_split_to_fit_replays(source: Source, n_replayed: int, settings: DatasetSettings) -> None:
    """Refuse to train on fewer of a dataset's episodes than the replays show anyway."""
    n_episodes = len(source.train)
    n_wanted = n_episodes if source.valid else math.ceil(n_episodes * settings.train_fraction)
    n_wanted = min(n_wanted, settings.max_episodes or n_episodes)
    if n_wanted < n_replayed:
        raise PfpError(
            f"dataset.train_fraction and dataset.max_episodes ask for {n_wanted} episodes of {source.train.path}, but "
            f"the noisy replays show {n_replayed} of them. Raise those, or train without the replays."
        )


def split_order(n_episodes: int, seed: int) -> list[int]:
    """Return the order in which a dataset's episodes are considered for validation."""
    return permutations(rng_keys_at(seed, [0]), "split", n_episodes)[0].tolist()


def _group_labels(episodes: Episodes, group_by: str | None) -> list[str] | None:
    return episode_labels(episodes, group_by, "dataset.group_by") if group_by else None


def _limit_episodes(episodes: list[int], max_episodes: int | None) -> list[int]:
    if max_episodes is not None and max_episodes > len(episodes):
        log.warning("dataset.max_episodes=%d, but only %d are left to train on.", max_episodes, len(episodes))
    return episodes[:max_episodes]


def _set_task_goals(table: Table, episodes: Episodes, spec: Spec, task_by: str | None, preferred: list[int]) -> None:
    """Fill in `table.goal_rows`, if goals come from tasks. Without `task_by`, a dataset is one task."""
    if spec.goal and spec.goal.source == "task":
        tasks = episode_labels(episodes, task_by, "goal.task_by") if task_by else [""] * len(episodes)
        table.goal_rows = task_goal_rows(tasks, episodes.lengths, preferred)


def _require_windows(windows: Windows, path: Path) -> None:
    if len(windows) == 0 and windows.table.segments is not None:
        raise PfpError(
            f"No training episode of {path} has a correction that a chunk begins in, and its other steps are left out, "
            "as failures or by dataset.corrections.policy_steps=skip. Leave it out of data_path, or keep those."
        )
    if len(windows) == 0:
        span = max(windows.spec.future_offsets + windows.spec.action_offsets) - windows.spec.obs_offsets[0] + 1
        raise PfpError(
            f"A window spans {span} steps, and no training episode of {path} is that long. "
            "Lower dataset.frameskip or n_obs_steps."
        )


def _validation_mixture(valid: list[Windows], train_fraction: float) -> Mixture | None:
    """Join the validation windows, or log why there are none."""
    mixture = Mixture(valid)
    if len(mixture) > 0:
        return mixture
    if valid:
        log.warning("No validation: the held-out episodes are shorter than a window. Lower dataset.frameskip.")
    elif train_fraction == 1:
        log.info("No validation: dataset.train_fraction=1.")
    else:
        log.warning(
            "No validation: the data has no episode to spare that is not trained on, a copy of one, or model-labelled."
        )
    return None
