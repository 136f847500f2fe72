"""What a trained model asks of data that is read for it again: its order of joints, and its training's exclusions."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from pfp.core.columns import listed
from pfp.core.description import Description
from pfp.core.errors import PfpError
from pfp.core.spec import DepthCamera
from pfp.data.cache import digest_of
from pfp.data.column_names import entry_names
from pfp.data.episodes import Episodes
from pfp.data.numbering import as_ranges
from pfp.data.settings import DatasetSettings
from pfp.data.table import SHORT_DIGEST_LENGTH

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EarlierTraining:
    """The part of a model's description that decides how data is opened for it.

    Attributes:
        names: By column, the names of its entries, in the model's order.
        excluded: The `episode_digests` of the episodes that `dataset.exclude_episodes` kept from it.
        columns: Its `dataset.columns`.
    """

    names: Mapping[str, Sequence[str]]
    action_key: str
    excluded: Collection[str]
    columns: Mapping[str, str | Sequence[str]]

    @classmethod
    def of(cls, description: Description) -> "EarlierTraining":
        excluded = description["reading"]["excluded"]
        return cls(description["names"], description["spec"]["action_key"], excluded, description["columns"])

    def names_made_by(self, columns: Mapping[str, str | Sequence[str]]) -> dict[str, Sequence[str]]:
        """Return the model's names in the vectors that `columns` makes as its training did. Another slice is meant."""
        return {key: names for key, names in self.names.items() if columns.get(key) == self.columns.get(key)}

    def without_excluded(
        self, episodes: Episodes, settings: DatasetSettings, reopen: Callable[[Episodes, Collection[int]], Episodes]
    ) -> Episodes:
        """Leave the excluded episodes out again, wherever they have been moved or copied to."""
        if not self.excluded:
            return episodes
        digests = episode_digests(episodes, self.action_key)
        numbers = [number for number, digest in digests.items() if digest in self.excluded]
        if not numbers:
            return episodes
        found = f"{episodes.path}: the model's training excluded the episodes {as_ranges(numbers)}"
        if not keeps_exclusions(settings):
            log.info("%s. They are used, as the keys ask.", found)
            return episodes
        if len(numbers) == len(episodes):
            raise PfpError(f"{found}, and it has no others. To use them all the same, set dataset.exclude_episodes=[].")
        log.info("%s, and they are left out again. dataset.exclude_episodes=[] uses them.", found)
        return reopen(episodes, set(episodes.numbers).difference(numbers))


def keeps_exclusions(settings: DatasetSettings) -> bool:
    """Tell whether an earlier training's exclusions apply. Naming the episodes, or excluding none, lifts them."""
    return settings.episodes is None and settings.exclude_episodes != []


def episode_digests(episodes: Episodes, action_key: str) -> dict[int, str]:
    """Identify by its targets, in any order of their entries, each episode whose targets can be read, by its number.

    Unlike a table's digests, these need no sound values, since faults are what episodes are excluded for.
    """
    key = action_key if action_key in episodes.columns else "action"  # A task may derive its targets from that.
    digests = {}
    for episode, number in enumerate(episodes.numbers if key in episodes.columns else ()):
        with suppress(PfpError):
            steps = episodes.read(key, episode).reshape(episodes.lengths[episode], -1).astype(np.float32)
            digests[number] = digest_of([np.sort(steps, axis=1)])[:SHORT_DIGEST_LENGTH]
    return digests


def require_same_depth_size(key: str, size: tuple[int, int], trained: DepthCamera) -> None:
    """Refuse to take a model's intrinsics for depth images of another height or width."""
    if size == trained.size:
        return
    advice = f"Give this camera's as dataset.intrinsics.{key}=[fx,fy,cx,cy]."
    if size[0] * trained.size[1] == size[1] * trained.size[0]:
        zoom = size[0] / trained.size[0]
        fx, fy, cx, cy = trained.intrinsics
        resized = (fx * zoom, fy * zoom, (cx + 0.5) * zoom - 0.5, (cy + 0.5) * zoom - 0.5)
        numbers = ",".join(f"{number:g}" for number in resized)
        advice = f"If it is the same view, set dataset.intrinsics.{key}=[{numbers}]. If not, give this camera's own."
    raise PfpError(
        f"The model's intrinsics belong to depth images of {trained.size}, and {key!r} has {size} here. {advice}"
    )


def require_same_names(trained_names: Mapping[str, Sequence[str]], episodes: Episodes) -> None:
    for key, trained in trained_names.items():
        names = entry_names(episodes, key)
        if names and names != list(trained):
            raise other_names_error(key, names, trained)


def other_names_error(key: str, names: Sequence[str], trained: Sequence[str]) -> PfpError:
    """Word the refusal of a vector whose entries cannot be matched with the model's by name."""
    if len(names) != len(trained):
        lacking = [name for name in trained if name not in names]
        picks = ",".join(f"'{key}[{names.index(name)}:{names.index(name) + 1}]'" for name in trained if name in names)
        advice = (
            f"It lacks {listed(lacking)}." if lacking else f'To take only those, set "dataset.columns.{key}=[{picks}]".'
        )
    else:
        advice = "If they are the same joints in the same order and unit, set dataset.mix_by_position=true."
    return PfpError(
        f"The model knows the entries of {key!r} as [{', '.join(trained)}], and this data names them "
        f"[{', '.join(names)}]. {advice}"
    )
