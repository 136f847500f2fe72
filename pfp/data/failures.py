"""The marks by which a dataset says that an episode failed, and leaving such episodes out of imitation.

Rewards and `done` flags are no such marks: many datasets fill them with zeros, or end every episode with a one.
"""

import logging
from collections.abc import Callable, Collection, Sequence
from numbers import Real

import numpy as np

from pfp.core.errors import PfpError
from pfp.data.corrections import CORRECTED_FAILURES, CorrectionSettings, interventions
from pfp.data.episodes import Episodes
from pfp.data.formats.hub import HubError
from pfp.data.marked_by import SUCCESS
from pfp.data.numbering import as_ranges

log = logging.getLogger(__name__)

_Place = tuple[Episodes, int]  # An episode, by its position.
_Marks = set[str | float]

# As columns, these turn true once the task is done. Converters fill them with false where they know nothing.
_STEP_MARKS = (SUCCESS, "next.success", "is_success")
_EPISODE_MARKS = ("successful", "is_successful", "is_episode_successful", "episode_success")
OUTCOME_MARKS = (*_STEP_MARKS, *_EPISODE_MARKS)

_ALL_FAILED = "all_failed"  # In the metadata of a dataset that has nothing else to offer.
_OUTCOME_OF_WORD: dict[str, bool | None] = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "ok", "pass", "passed", "success", "successful", "succeeded"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "fail", "failed", "failure", "unsuccessful"), False),
    **dict.fromkeys(("", "none", "null", "nan", "unknown", "unsure"), None),
}


class UnknownMarkError(PfpError):
    """A mark is a word that says neither success nor failure. `problem` is the message without its advice."""

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(f"{problem} {advice}".strip())
        self.problem = problem


def without_failures(
    train: Episodes,
    valid: Episodes | None,
    reopen: Callable[[Episodes, Collection[int]], Episodes],
    corrections: CorrectionSettings,
) -> tuple[Episodes, Episodes | None]:
    """Leave the failures out of both sides of a dataset. If all of `train` failed, it stays, for `require_successes`.

    A failure with a correction stays too, for that correction's sake.

    Args:
        reopen: Opens a side again, with only the episodes of these numbers.
    """
    sides = [train, valid] if valid else [train]
    kept: list[Episodes | None] = []
    for episodes, all_failed in zip(sides, _failed_numbers(sides), strict=True):
        corrected = _corrected_among(all_failed, episodes) if corrections.apply_to(episodes) else set()
        failed = [number for number in all_failed if number not in corrected]
        others = set(episodes.numbers).difference(failed)
        side: Episodes | None = episodes
        if failed and (others or episodes is valid):
            log.info(
                "%s: %d of %d episodes are marked as failed, and left out: %s. dataset.failures=keep uses them too.",
                *(episodes.path, len(failed), len(episodes), as_ranges(failed)),
            )
            side = reopen(episodes, others) if others else None
        elif failed:
            log.info("%s: all %d episodes are marked as failed.", episodes.path, len(episodes))
            episodes.metadata[_ALL_FAILED] = True
        if side and corrected:
            side.metadata[CORRECTED_FAILURES] = sorted(corrected)
        kept.append(side)
    return kept[0] or train, kept[1] if valid else None


def _corrected_among(numbers: Collection[int], episodes: Episodes) -> set[int]:
    position_of = {number: position for position, number in enumerate(episodes.numbers)}
    return {number for number in numbers if interventions(episodes, position_of[number]).any()}


def require_successes(datasets: Sequence[Episodes]) -> None:
    """Refuse to imitate a dataset in which `without_failures` found only failures."""
    for episodes in datasets:
        if episodes.metadata.get(_ALL_FAILED):
            otherwise = "Leave it out of data_path" if len(datasets) > 1 else "Record some that succeed"
            raise PfpError(
                f"All {len(episodes)} chosen episodes of {episodes.path} are marked as failed, so it has nothing to "
                f"imitate. {otherwise} or, if the marks mean nothing, set dataset.failures=keep."
            )


def _failed_numbers(sides: Sequence[Episodes]) -> list[list[int]]:
    """List each side's failures. An episode without a mark did not fail."""
    verdicts = iter(episode_outcomes(sides))
    return [[number for number in episodes.numbers if next(verdicts) is False] for episodes in sides]


def episode_outcomes(sides: Sequence[Episodes]) -> list[bool | None]:
    """Tell whether each episode succeeded, or None if it has no mark. An attribute goes before a column."""
    places = [(episodes, episode) for episodes in sides for episode in range(len(episodes))]
    readings = [_outcomes(places, name, _attribute_marks(places, name)) for name in OUTCOME_MARKS]
    for name in OUTCOME_MARKS:
        outcomes = _outcomes(places, name, [marks for episodes in sides for marks in _column_marks(episodes, name)])
        if name in _STEP_MARKS and False in outcomes and True not in outcomes:
            log.info("%s: %r is never true, so it is taken to mark nothing.", sides[0].path, name)
        else:
            readings.append(outcomes)
    return [next((each for each in read if each is not None), None) for read in zip(*readings, strict=True)]


def _attribute_marks(places: Sequence[_Place], name: str) -> list[_Marks]:
    return [_distinct(episodes.episode_metadata(episode).get(name)) for episodes, episode in places]


def _column_marks(episodes: Episodes, name: str) -> list[_Marks]:
    unmarked: list[_Marks] = [set()] * len(episodes)
    if name not in episodes.columns or np.prod(episodes.columns[name].shape) != 1:
        return unmarked
    episodes.stamp(name)  # On the Hub, this fetches the column's files side by side.
    marks = list(unmarked)
    for episode in range(len(episodes)):
        try:
            marks[episode] = _distinct(episodes.read(name, episode))
        except HubError:
            raise
        except PfpError:  # Only some episodes have the column. Other damage is reported where it matters.
            continue
        if any(isinstance(mark, float) and mark % 1 for mark in marks[episode]):  # A score, in which a 0 is no verdict.
            return unmarked
    return marks


def _distinct(stored: object) -> _Marks:
    """Return the words and the numbers in one mark, or in one for each step. Null and NaN are none."""
    marks: _Marks = set()
    for mark in np.ravel(np.asarray(stored, object)).tolist():
        if isinstance(mark, bytes | str):
            marks.add((mark.decode(errors="replace") if isinstance(mark, bytes) else mark).strip().lower())
        elif isinstance(mark, Real | np.bool_) and np.isfinite(float(mark)):
            marks.add(float(mark))
    return marks


def _outcomes(places: Sequence[_Place], name: str, marks: Sequence[_Marks]) -> list[bool | None]:
    """Read each episode's marks, of which any may say that it succeeded."""
    used = set().union(*marks)
    for word in sorted(mark for mark in used if isinstance(mark, str) and mark not in _OUTCOME_OF_WORD):
        marked = [place for place, of_episode in zip(places, marks, strict=True) if word in of_episode]
        episodes = marked[0][0]
        numbers = [episodes.numbers[episode] for side, episode in marked if side is episodes]
        raise UnknownMarkError(
            f"{episodes.path}: {name!r} is {word!r:.60} in the episodes {as_ranges(numbers)}, and pfp cannot tell "
            "whether that is a failure.",
            "Set dataset.failures=keep, and list any failures in dataset.exclude_episodes.",
        )

    def outcome_of(mark: str | float) -> bool | None:
        if isinstance(mark, str):
            return _OUTCOME_OF_WORD[mark]
        is_unlabelled = mark < 0 and 0 in used  # Beside 0 and 1, that is what -1 stands for.
        return None if mark % 1 or is_unlabelled else mark > 0

    known = [{outcome_of(mark) for mark in of_episode} - {None} for of_episode in marks]
    return [any(outcomes) if outcomes else None for outcomes in known]
