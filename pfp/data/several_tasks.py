"""Refusing to train a policy on several tasks when nothing that it is given tells them apart."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from pfp.core import limits
from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.core.vocabulary import INSTRUCTION, wording_of
from pfp.data.episodes import Episodes
from pfp.data.instructions import find_conflict, listed_tasks, stored_instructions, with_sentences_in
from pfp.data.mapping import MappedEpisodes
from pfp.data.settings import DataSettings

log = logging.getLogger(__name__)

_Task = tuple[str, ...]  # The wordings of an episode's instructions, each once and in order. Empty if it has none.

_IGNORE = "dataset.ignore_instructions=true"
_OTHER_NAMES = (
    *("language_instruction", "natural_language_instruction", "task_description"),
    *("language", "lang", "prompt", "task"),
)
_UNREAD = "unread_instructions"  # In the metadata: which of those holds them.
_SHARED_WORDS = 0.75  # Captions of one task share at least this much of the shortest one's words.


def require_tasks_told_apart(
    datasets: Sequence[Episodes], spec: Spec, settings: DataSettings, why_no_language: str | None = None
) -> None:
    """Refuse data with several instructions for a policy that reads none of them.

    Args:
        datasets: Those that it imitates.
        why_no_language: A sentence, if setting `language.encoder` would not give the policy instructions.
    """
    goal_shows_task = spec.goal and (spec.goal.source == "future" or settings.goal.task_by)
    if goal_shows_task or settings.dataset.ignore_instructions:
        return
    datasets = [_with_unread_instructions(episodes) for episodes in datasets]
    # Without `goal.task_by`, each dataset has one goal.
    for group in [[episodes] for episodes in datasets] if spec.goal else [datasets]:
        _check(group, spec, why_no_language)


def _with_unread_instructions(episodes: Episodes) -> Episodes:
    """If a dataset has no instructions where pfp reads them, show those that it keeps under another usual name."""
    if any(_readable_instructions(episodes, 0)):
        return episodes
    for name in _OTHER_NAMES:
        named = with_sentences_in(episodes, name)
        if named.has(name) and not named.require(name).is_numeric:
            mapped = MappedEpisodes(named, {INSTRUCTION: name})
            if any(text and " " in text.strip() for text in _readable_instructions(mapped, 0)):  # Not a mere label.
                mapped.metadata[_UNREAD] = name
                return mapped
    return episodes


def _check(datasets: Sequence[Episodes], spec: Spec, why_no_language: str | None) -> None:
    sentence_of: dict[str, str] = {}
    by_dataset: list[list[_Task]] = []
    is_complete = True
    for episodes in datasets:
        by_dataset.append([])
        for episode in range(len(episodes)):
            texts = dict.fromkeys(_readable_instructions(episodes, episode))
            is_complete &= None not in texts
            wordings = {wording_of(text): text for text in texts if text}
            sentence_of.update(wordings)
            by_dataset[-1].append(tuple(wordings))
    tasks = sorted({task for of_dataset in by_dataset for task in of_dataset if task})

    encoder = "one_hot" if len(sentence_of) <= limits.ONE_HOT_INSTRUCTIONS else "sentence-transformers/all-MiniLM-L6-v2"
    unread = [episodes.metadata[_UNREAD] for episodes in datasets if _UNREAD in episodes.metadata]
    telling = f"language.encoder={encoder}" + (f" dataset.columns.{INSTRUCTION}={unread[0]}" if unread else "")
    ignoring = f"If they mean one task, or what the policy observes tells it which to do, set {_IGNORE}."
    for episodes in datasets:
        if (len(tasks) > 1 or _lists_several_tasks(episodes)) and (conflict := find_conflict(episodes)):
            settling = conflict.problem if why_no_language else conflict.message(f"language.encoder={encoder}")
            raise PfpError(f"The data has several instructions, and the policy is told none. {settling} {ignoring}")
    if len(tasks) < 2 or _are_observed(datasets, by_dataset, spec):
        return

    first, second = (" ".join(sentence_of[wording] for wording in task) for task in (tasks[0], tasks[-1]))
    found = f"The data has {len(tasks)} different instructions, such as {first!r:.120} and {second!r:.120}"
    if _are_captions(by_dataset, tasks):
        log.warning(
            "%s. They differ little, and each has only one episode, so they are taken for captions of one task. %s",
            *(found, why_no_language or f"To train a policy that is told them, set {telling}."),
        )
        return
    if not is_complete:
        following = "To follow them, every step needs one, which some lack."
    elif why_no_language:
        following = why_no_language
    else:
        following = f"To follow them, set {telling}, or name a text model, which knows other wordings."
    raise PfpError(f"{found}, but the policy is told none, and would do any of them. {following} {ignoring}")


def _readable_instructions(episodes: Episodes, episode: int) -> list[str | None]:
    try:
        return stored_instructions(episodes, episode)
    except (ValueError, TypeError, AttributeError):  # A damaged column or attribute that is not used does no harm.
        return [None]


def _lists_several_tasks(episodes: Episodes) -> bool:
    listings = {frozenset(map(wording_of, listed_tasks(episodes, episode))) for episode in range(len(episodes))}
    return len(listings - {frozenset()}) > 1 or "repeated_tasks" in episodes.metadata


def _are_captions(by_dataset: Sequence[Sequence[_Task]], tasks: Sequence[_Task]) -> bool:
    """Tell whether one sentence is varied for each episode, as by the name of the object in its scene.

    With a single episode for a sentence, nothing shows what the sentence decides that the scene does not.
    """
    if any(task and count > 1 for of_dataset in by_dataset for task, count in Counter(of_dataset).items()):
        return False
    words = [set(" ".join(task).split()) for task in tasks]
    return len(set.intersection(*words)) >= _SHARED_WORDS * min(map(len, words))


def _are_observed(datasets: Sequence[Episodes], by_dataset: Sequence[Sequence[_Task]], spec: Spec) -> bool:
    """Tell whether the observed vectors name the task, as by its number, in entries that a task never changes."""
    keys = [vector.key for vector in spec.vectors]
    constants: dict[_Task, np.ndarray] = {}  # NaN for an entry that changes.
    for episodes, tasks in zip(datasets, by_dataset, strict=True):
        for episode, task in enumerate(tasks):
            if not (keys and task):
                continue
            steps = np.hstack([episodes.read(key, episode).reshape(episodes.lengths[episode], -1) for key in keys])
            earlier = constants.setdefault(task, steps[0])
            if any(len(others) != steps.shape[1] for others in (earlier, next(iter(constants.values())))):
                return False
            constants[task] = np.where((steps == earlier).all(axis=0), earlier, np.nan)
    if not constants:
        return False
    values = np.array(list(constants.values()))
    names = values[:, ~np.isnan(values).any(axis=0)]
    return names.size > 0 and len(np.unique(names, axis=0)) == len(names)
