"""Training and validation windows, which never share an episode or a copy of one."""

import hashlib
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.core.randomness import permutations, position_keys
from pfp.core.spec import Spec
from pfp.data.checks.spikes import without_spikes
from pfp.data.episodes import Episodes, ReadOptions
from pfp.data.formats import open_with
from pfp.data.inference import join_known_states
from pfp.data.sampling.goals import episode_labels, task_goal_rows
from pfp.data.sampling.windows import Augmentation, Mixture, Windows
from pfp.data.settings import DatasetSettings
from pfp.data.table import SHORT_DIGEST, Table, load_table

log = logging.getLogger(__name__)


@dataclass
class Source:
    """One dataset, and the episodes that it sets apart for validation, if it does."""

    train: Episodes
    valid: Episodes | None

    def map(self, change: Callable[[Episodes], Episodes]) -> "Source":
        return Source(change(self.train), change(self.valid) if self.valid else None)


@dataclass
class Split:
    train: Mixture
    valid: Mixture | None

    def labelled(self) -> "Split":
        """Without the videos."""
        return Split(self.train.labelled(), (self.valid.labelled() or None) if self.valid else None)

    @property
    def fingerprint(self) -> str:
        """Identifies the values that are trained and validated on, wherever and however they are stored."""
        parts = [part for side in (self.train, self.valid) if side for part in side.parts]
        digests = [[part.table.digest(episode) for episode in part.episodes] for part in parts]
        return hashlib.sha256(repr(digests).encode()).hexdigest()[:16]

    @property
    def summary(self) -> str:
        observed = ", ".join(f"{item.key} {item.shape}" for item in self.train.parts[0].spec.observations)
        return (
            f"{self.train.n_episodes} episodes ({len(self.train):,} steps) to train on and "
            f"{self.valid.n_episodes if self.valid else 0} to validate; observing {observed}"
        )


def open_source(path: Path, settings: DatasetSettings, allow_raw: bool = False, with_next: bool = False) -> Source:
    """The datasets in `train/` and `valid/` (or `val/`) under `path`, or the one at `path`."""

    def read(path: Path, filter_key: str | None = settings.filter_key) -> Episodes:
        options = ReadOptions(
            filter_key,
            settings.flip_images,
            settings.allow_missing_chunks,
            allow_raw,
            settings.libero_upside_down,
            with_next,
        )
        return join_known_states(open_with(path, options, settings.columns))

    if not (path / "train").exists():
        return Source(read(path), read(path, settings.valid_filter_key) if settings.valid_filter_key else None)
    valid = next((path / name for name in ("valid", "val") if (path / name).exists()), None)
    return Source(read(path / "train"), read(valid) if valid else None)


def split_sources(
    sources: Sequence[Source],
    spec: Spec,
    settings: DatasetSettings,
    augmentations: Sequence[Augmentation] = (),
    task_by: str | None = None,
    seen: Collection[str] = (),
) -> Split:
    """Each source without validation episodes of its own has some held out. `task_by` tells its tasks apart.

    `seen` are the short digests of the episodes that the first weights were trained on, which cannot validate.
    """
    seen = set() if settings.validate_on_seen else set(seen)
    train, valid = [], []
    is_held_out: dict[str, bool] = {}  # By the digest of an episode's targets, and by its label in `group_by`.

    def find_goals(table: Table, episodes: Episodes, training: list[int]) -> None:
        if spec.goal and spec.goal.source == "task":
            labels = episode_labels(episodes, task_by, "goal.task_by") if task_by else [""] * len(episodes)
            table.goal_rows = task_goal_rows(labels, episodes.lengths, training)

    for source in sources:
        table = prepared_table(source.train, spec, settings)
        order = permutations(position_keys(settings.split_seed, [0]), "split", len(source.train))[0].tolist()
        if source.valid is not None:
            valid.append(Windows(prepared_table(source.valid, spec, settings), range(len(source.valid)), spec))
            find_goals(valid[-1].table, source.valid, [])
        elif settings.train_fraction < 1:
            marks = [_digests(table, spec)]
            is_held_out.update({digest: False for digest in marks[0] if digest[:SHORT_DIGEST] in seen})
            marks += [episode_labels(source.train, settings.group_by, "dataset.group_by")] if settings.group_by else []
            held_out = _hold_out(marks, order, settings.train_fraction, is_held_out)
            valid += [Windows(table, sorted(held_out), spec)] if held_out else []
            order = [episode for episode in order if episode not in held_out]
        if settings.max_episodes is not None and settings.max_episodes > len(order):
            log.warning("dataset.max_episodes=%d, but only %d are left to train on.", settings.max_episodes, len(order))
        train.append(Windows(table, sorted(order[: settings.max_episodes]), spec, augmentations))
        find_goals(table, source.train, train[-1].episodes)
    if not settings.validate_on_seen:
        valid = _without_seen(valid, train, seen)
    if not valid and settings.train_fraction == 1:
        log.info("No validation: dataset.train_fraction=1.")
    elif not valid:
        log.warning("No validation: the data has no episode to spare that is not trained on, or a copy of one.")
    for part, source in zip(train, sources, strict=True):
        if len(part) == 0:
            span = spec.future_offsets[-1] - spec.obs_offsets[0] + 1
            raise PfpError(
                f"A window spans {span} steps, and no training episode of {source.train.path} is that long. "
                "Lower dataset.frameskip or n_obs_steps."
            )
    if valid and not any(map(len, valid)):
        log.warning("No validation: the held-out episodes are shorter than a window. Lower dataset.frameskip.")
    return Split(Mixture(train, settings.weights), Mixture(valid) if any(map(len, valid)) else None)


def prepared_table(episodes: Episodes, spec: Spec, settings: DatasetSettings) -> Table:
    table = load_table(episodes, spec, settings.cache)
    return without_spikes(table, spec) if settings.spikes == "interpolate" else table


def _digests(table: Table, spec: Spec) -> list[str]:
    """By which an episode's copies are known."""
    return table.digests[spec.action_key if table.labelled else spec.of_kind("image")[0].key]


def _without_seen(valid: list[Windows], train: list[Windows], seen: Collection[str]) -> list[Windows]:
    def short_digests(windows: Windows) -> list[str]:
        digests = _digests(windows.table, windows.spec)
        return [digests[episode][:SHORT_DIGEST] for episode in windows.episodes]

    trained = {*seen, *(digest for part in train for digest in short_digests(part))}
    kept = []
    for part in valid:
        pairs = zip(part.episodes, short_digests(part), strict=True)
        unseen = [episode for episode, digest in pairs if digest not in trained]
        if len(unseen) < len(part.episodes):
            log.info("Validation leaves out %d episodes that are trained on.", len(part.episodes) - len(unseen))
        kept += [Windows(part.table, unseen, part.spec)] if unseen else []
    return kept


def _hold_out(marks: list[list[str]], order: list[int], fraction: float, is_held_out: dict[str, bool]) -> set[int]:
    """Episodes that share a mark of any kind go to one side, and at least one group is left to train on."""
    from scipy.cluster.hierarchy import DisjointSet  # It loads slowly.

    linked = DisjointSet([*order, *(mark for kind in marks for mark in kind)])
    for kind in marks:
        for episode, mark in enumerate(kind):
            linked.merge(episode, mark)
    groups: dict[object, list[int]] = {}
    for episode in order:
        groups.setdefault(linked[episode], []).append(episode)
    wanted, held_out = max(1, round(len(order) * (1 - fraction))), set[int]()
    for episodes in groups.values():
        own = [kind[episode] for kind in marks for episode in episodes]
        fits = len(held_out) < wanted and len(held_out) + len(episodes) <= max(wanted, len(order) // 2)
        decision = next((is_held_out[mark] for mark in own if mark in is_held_out), fits)
        is_held_out.update({mark: is_held_out.get(mark, decision) for mark in own})
        if decision and len(held_out) + len(episodes) < len(order):
            held_out.update(episodes)
    return held_out
