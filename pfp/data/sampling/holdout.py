"""Choosing the episodes to validate on, so that none of them, and no copy of one, is trained on."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence

from pfp.core.spec import Spec
from pfp.data.sampling.windows import Windows
from pfp.data.table import SHORT_DIGEST_LENGTH, Table

log = logging.getLogger(__name__)


class HoldOut:
    """The choice of validation episodes, made for one dataset after another.

    An episode has tags: the digest of its targets, and its label in `dataset.group_by` if that is set. Episodes
    that share a tag go to the same side, also if they are in different datasets.

    Args:
        train_fraction: The share of each dataset's episodes to train on.
        seen: The short digests of episodes that the first weights were trained on. They stay on the training side.
    """

    def __init__(self, train_fraction: float, seen: Collection[str]) -> None:
        self._train_fraction = train_fraction
        self._seen = seen
        self._is_held_out: dict[str, bool] = {}  # By tag.

    def choose(
        self, order: list[int], digests: list[str], group_labels: list[str] | None, needed: Collection[int] = ()
    ) -> set[int]:
        """Choose one dataset's validation episodes. At least one group is left to train on.

        Args:
            order: Those of its episodes that may be held out, in the order in which to consider them.
            digests: Each episode's, from `identifying_digests`.
            group_labels: Each episode's label, if episodes are grouped.
            needed: Episodes that training cannot do without.
        """
        for episode, digest in enumerate(digests):
            if digest[:SHORT_DIGEST_LENGTH] in self._seen or episode in needed:
                self._is_held_out[digest] = False
        taggings = [digests] if group_labels is None else [digests, group_labels]

        n_wanted = max(1, round(len(order) * (1 - self._train_fraction)))
        n_allowed = max(n_wanted, len(order) // 2)  # A large group may overshoot, up to half of the dataset.
        held_out: set[int] = set()
        for group in _group_by_shared_tags(order, taggings):
            n_with_group = len(held_out) + len(group)
            has_room = len(held_out) < n_wanted and n_with_group <= n_allowed
            is_held_out = self._decide(group, taggings, default=has_room)
            if is_held_out and n_with_group < len(order):
                held_out.update(group)
        return held_out

    def _decide(self, group: list[int], taggings: list[list[str]], default: bool) -> bool:
        """Decide whether to hold a group out, and remember it. An earlier decision on one of its tags stands."""
        tags = []
        for tagging in taggings:
            tags += [tagging[episode] for episode in group]
        earlier_decisions = [self._is_held_out[tag] for tag in tags if tag in self._is_held_out]
        decision = earlier_decisions[0] if earlier_decisions else default
        for tag in tags:
            self._is_held_out.setdefault(tag, decision)
        return decision


def _group_by_shared_tags(order: list[int], taggings: list[list[str]]) -> list[list[int]]:
    """Group the episodes that a chain of shared tags links. Each tagging gives one tag for each episode."""
    from scipy.cluster.hierarchy import DisjointSet  # It loads slowly.

    linked = DisjointSet(range(len(taggings[0])))
    for tagging in taggings:
        for episode, tag in enumerate(tagging):
            linked.add(tag)
            linked.merge(episode, tag)
    groups = defaultdict(list)
    for episode in order:
        groups[linked[episode]].append(episode)
    return list(groups.values())


def identifying_digests(table: Table, spec: Spec) -> list[str]:
    """Return the digest by which each episode's copies are known: of its targets or, in a video, of its frames."""
    key = spec.action_key if table.labelled else spec.of_kind("image")[0].key
    return table.digests[key]


def drop_trained_episodes(valid: Sequence[Windows], train: Sequence[Windows], seen: Collection[str]) -> list[Windows]:
    """Take out of `valid` the copies of episodes in `train`, and those whose short digest is in `seen`."""
    trained = set(seen)
    for windows in train:
        trained.update(_short_digests(windows).values())

    kept = []
    for windows in valid:
        unseen = [episode for episode, digest in _short_digests(windows).items() if digest not in trained]
        n_dropped = len(windows.episodes) - len(unseen)
        if n_dropped:
            log.info("Validation leaves out %d episodes that are trained on.", n_dropped)
        if unseen:
            kept.append(Windows(windows.table, unseen, windows.spec))
    return kept


def _short_digests(windows: Windows) -> dict[int, str]:
    digests = identifying_digests(windows.table, windows.spec)
    return {episode: digests[episode][:SHORT_DIGEST_LENGTH] for episode in windows.episodes}
