"""Making datasets agree before they are mixed: their joints and their cameras are matched by name."""

import logging
from collections.abc import Mapping, Sequence

from numpy.typing import NDArray

from pfp.core.config_keys import typed_list
from pfp.core.errors import PfpError
from pfp.data.column_names import entry_names
from pfp.data.columns import names_of_kind
from pfp.data.episodes import Episodes
from pfp.data.observed import refuse_unreadable_sensors
from pfp.data.views import EpisodesView

log = logging.getLogger(__name__)


class _MatchedEpisodes(EpisodesView):
    """A view of `source` with some vectors reordered, and those that cannot be matched marked as unreadable.

    Args:
        orders: For a column, the stored position of each of its entries.
        conflicts: For a column, why it cannot be mixed.
    """

    def __init__(self, source: Episodes, orders: Mapping[str, list[int]], conflicts: Mapping[str, str]) -> None:
        super().__init__(source)
        self._orders = orders
        self._conflicts = conflicts
        self.unreadable.update(conflicts)
        self.columns = {name: column for name, column in self.columns.items() if name not in conflicts}
        self.metadata["names"] = dict(source.metadata["names"])
        for column, order in orders.items():
            stored_names = entry_names(source, column) or []
            self.metadata["names"][column] = [stored_names[position] for position in order]

    def __reduce__(self) -> tuple:
        return type(self), (self._source, self._orders, self._conflicts)

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        steps = self._source.read(column, episode, start, stop)
        return steps[:, self._orders[column]] if column in self._orders else steps

    def episode_stamps(self, column: str) -> list[str]:
        if column in self._orders:
            return self._derived_stamps(self._orders[column], column)
        return super().episode_stamps(column)


def match_joints(episodes: Episodes, datasets: Sequence[Episodes]) -> Episodes:
    """Put each vector's entries in the order of the first of `datasets` that names them.

    A column with other names is refused only if it is used. One without names is taken as it is stored.
    """
    orders = {}
    conflicts = {}
    for column in episodes.columns:
        names = entry_names(episodes, column)
        if names is None:
            continue
        reference = next((other for other in datasets if entry_names(other, column)), episodes)
        wanted = entry_names(reference, column) or names
        if names == wanted:
            continue
        if order := _order_by_name(names, wanted):
            log.info("%s: %r is put in the order of %s: %s.", episodes.path, column, reference.path, ", ".join(wanted))
            orders[column] = order
        else:
            conflicts[column] = (
                f"its entries are named [{', '.join(names)}], and in {reference.path} [{', '.join(wanted)}], so the "
                "two cannot be mixed by name. If they are the same joints in the same order and unit, set "
                "dataset.mix_by_position=true"
            )
    return _MatchedEpisodes(episodes, orders, conflicts) if orders or conflicts else episodes


def in_models_order(episodes: Episodes, trained: Mapping[str, Sequence[str]]) -> Episodes:
    """Put each vector that has the same names as a model's in that model's order. `trained` has those by column."""
    orders = {}
    for column, wanted in trained.items():
        names = entry_names(episodes, column)
        if names and names != wanted and (order := _order_by_name(names, wanted)):
            log.info("%s: %r is put in the model's order: %s.", episodes.path, column, ", ".join(wanted))
            orders[column] = order
    return _MatchedEpisodes(episodes, orders, {}) if orders else episodes


def _order_by_name(names: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Return the position of each wanted name, if the two lists differ in their order only."""
    is_reordering = sorted(names) == sorted(wanted) and len(set(names)) == len(names)
    return [names.index(name) for name in wanted] if is_reordering else None


def require_same_cameras(datasets: Sequence[Episodes], obs_keys: Sequence[str]) -> None:
    """Refuse datasets with other cameras than the first, from whose columns `obs_keys` were inferred."""
    first, *others = datasets
    cameras = names_of_kind(first, "image")
    if not cameras or not set(cameras) <= set(obs_keys):
        return
    for episodes in others:
        refuse_unreadable_sensors(episodes, "rgb")
        other_cameras = names_of_kind(episodes, "image")
        if set(other_cameras) == set(cameras):
            continue
        raise PfpError(
            f"Cameras are mixed by name, but {first.path} has {', '.join(cameras)}, and {episodes.path} has "
            f"{', '.join(other_cameras) or 'none'}. {_advice_on_cameras(datasets, obs_keys)}"
        )


def _advice_on_cameras(datasets: Sequence[Episodes], obs_keys: Sequence[str]) -> str:
    """Offer only what suits all the datasets, and not just the two that were found to differ."""
    cameras = [set(names_of_kind(episodes, "image")) for episodes in datasets]
    common = set.intersection(*cameras)
    shared = [key for key in obs_keys if key in common or key not in cameras[0]]
    advice = [f"To observe what all share, set {typed_list('obs_keys', shared)}."] if shared else []
    unshared = [names - common for names in cameras]
    other_names = set().union(*unshared[1:]) - unshared[0]
    if all(len(names) == 1 for names in unshared) and len(other_names) == 1:
        advice.append(f"If two names are one camera, set dataset.columns.{min(unshared[0])}={min(other_names)}.")
    else:
        advice.append("dataset.columns can give a camera the name that it has in another dataset.")
    return " ".join(advice)
