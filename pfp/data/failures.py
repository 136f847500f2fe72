"""The marks by which a dataset says that an episode failed, and leaving such episodes out of imitation.

Rewards and `done` flags are no such marks: many datasets fill them with zeros, or end every episode with a one.
"""

import logging
from collections.abc import Callable, Collection, Sequence

import numpy as np

from pfp.core.errors import PfpError
from pfp.data.episodes import Episodes
from pfp.data.formats.hub import HubError
from pfp.data.numbering import as_ranges

log = logging.getLogger(__name__)

# As columns, these turn true once the task is done. Converters fill them with false where they know nothing.
_STEP_MARKS = ("success", "next.success", "is_success")
_EPISODE_MARKS = ("successful", "is_successful", "is_episode_successful", "episode_success")
OUTCOME_MARKS = (*_STEP_MARKS, *_EPISODE_MARKS)

_ALL_FAILED = "all_failed"  # In the metadata of a dataset that has nothing else to offer.
_OUTCOME_OF_WORD = {"true": True, "success": True, "false": False, "failure": False, "failed": False, "fail": False}


def without_failures(
    train: Episodes, valid: Episodes | None, reopen: Callable[[Episodes, Collection[int]], Episodes]
) -> tuple[Episodes, Episodes | None]:
    """Leave the failures out of both sides of a dataset. If all of `train` failed, it stays, for `require_successes`.

    Args:
        reopen: Opens a side again, with only the episodes of these numbers.
    """
    sides = [train, valid] if valid else [train]
    kept: list[Episodes | None] = []
    for episodes, failed in zip(sides, _failed_numbers(sides), strict=True):
        others = set(episodes.numbers).difference(failed)
        if not failed:
            kept.append(episodes)
        elif others or episodes is valid:
            log.info(
                "%s: %d of %d episodes are marked as failed, and left out: %s. dataset.failures=keep uses them too.",
                *(episodes.path, len(failed), len(episodes), as_ranges(failed)),
            )
            kept.append(reopen(episodes, others) if others else None)
        else:
            log.info("%s: all %d episodes are marked as failed.", episodes.path, len(episodes))
            episodes.metadata[_ALL_FAILED] = True
            kept.append(episodes)
    return kept[0] or train, kept[1] if valid else None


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
    """List each side's failures. An episode's attribute goes before a column, and one without a mark did not fail."""
    outcomes = [[_stated_outcome(episodes, episode) for episode in range(len(episodes))] for episodes in sides]
    for name in OUTCOME_MARKS:
        by_column = [_outcomes_in_column(episodes, name) for episodes in sides]
        found = {outcome for of_side in by_column for outcome in of_side}
        if name in _STEP_MARKS and False in found and True not in found:
            log.info("%s: %r is false in every step, so it is taken to mark nothing.", sides[0].path, name)
            continue
        outcomes = [
            [read if stated is None else stated for stated, read in zip(*of_side, strict=True)]
            for of_side in zip(outcomes, by_column, strict=True)
        ]
    return [
        [number for number, outcome in zip(episodes.numbers, of_side, strict=True) if outcome is False]
        for episodes, of_side in zip(sides, outcomes, strict=True)
    ]


def _stated_outcome(episodes: Episodes, episode: int) -> bool | None:
    attributes = episodes.episode_metadata(episode)
    outcomes = (_as_outcome(attributes[name]) for name in OUTCOME_MARKS if name in attributes)
    return next((outcome for outcome in outcomes if outcome is not None), None)


def _outcomes_in_column(episodes: Episodes, name: str) -> list[bool | None]:
    outcomes: list[bool | None] = [None] * len(episodes)
    if name not in episodes.columns or np.prod(episodes.columns[name].shape) != 1:
        return outcomes
    episodes.stamp(name)  # On the Hub, this fetches the column's files side by side.
    for episode in range(len(episodes)):
        try:
            marks = episodes.read(name, episode)
        except HubError:
            raise
        except PfpError:  # Only some episodes have the column. Other damage is reported where it matters.
            continue
        if marks.dtype.kind == "f" and (marks % 1 > 0).any():  # A score, in which a 0 is no verdict.
            return [None] * len(episodes)
        outcomes[episode] = _as_outcome(marks)
    return outcomes


def _as_outcome(marks: object) -> bool | None:
    """Read one mark, or one for each step, of which any may say that the episode succeeded."""
    outcomes = set()
    for mark in np.ravel(np.asarray(marks, object)).tolist():
        if isinstance(mark, bytes | str):
            word = mark.decode(errors="replace") if isinstance(mark, bytes) else mark
            outcomes.add(_OUTCOME_OF_WORD.get(word.strip().lower()))
        else:
            outcomes.add(bool(mark) if mark in (0, 1) else None)
    if True in outcomes:
        return True
    return False if outcomes == {False} else None
