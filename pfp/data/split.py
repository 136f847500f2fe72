"""Training and validation windows, which never share an episode."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

from pfp.data.episodes import Episodes
from pfp.data.formats import open_episodes
from pfp.data.settings import DatasetSettings
from pfp.data.table import load_table
from pfp.data.windows import Augmentation, Windows
from pfp.randomness import permutations, position_keys
from pfp.spec import Spec

log = logging.getLogger(__name__)


@dataclass
class Split:
    train: Windows
    valid: Windows | None

    @property
    def fingerprint(self) -> str:
        """Identifies the values that are trained and validated on, wherever and however they are stored."""
        sides = [
            [side.table.digests[episode] for episode in side.episodes] for side in (self.train, self.valid) if side
        ]
        return hashlib.sha256(repr(sides).encode()).hexdigest()[:16]


def open_sources(path: Path) -> tuple[Episodes, Episodes | None]:
    """The datasets in `train/` and `valid/` under `path`, or the one at `path`."""
    if not (path / "train").exists():
        return open_episodes(path), None
    return open_episodes(path / "train"), open_episodes(path / "valid") if (path / "valid").exists() else None


def split_episodes(
    train: Episodes, valid: Episodes | None, spec: Spec, settings: DatasetSettings, augment: Augmentation | None = None
) -> Split:
    """Without a `valid` dataset, whole episodes are held out of `train`."""
    table = load_table(train, spec)
    order = permutations(position_keys(settings.split_seed, [0]), "split", len(train))[0].tolist()
    if valid is not None:
        validation = Windows(load_table(valid, spec), range(len(valid)), spec)
    elif settings.train_fraction == 1 or len(order) == 1:
        validation = None
        log.info("No validation: %s.", "the dataset has one episode" if len(order) == 1 else "dataset.train_fraction=1")
    else:
        held_out = min(max(1, round(len(order) * (1 - settings.train_fraction))), len(order) - 1)
        validation, order = Windows(table, sorted(order[:held_out]), spec), order[held_out:]
    if settings.max_episodes is not None and settings.max_episodes > len(order):
        log.warning(
            "dataset.max_episodes=%d, but only %d episodes are left to train on.", settings.max_episodes, len(order)
        )
    return Split(Windows(table, sorted(order[: settings.max_episodes]), spec, augment), validation)
