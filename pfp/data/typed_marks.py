"""A mark of success, or of who acted, that `dataset.columns` names. A dataset may lack it, as it may any mark."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from pfp.core.errors import PfpError, suggest
from pfp.data.corrections import INTERVENTION
from pfp.data.episodes import Episodes
from pfp.data.failures import OUTCOME_MARKS
from pfp.data.mapping import require_renamings_used, stored_columns_of
from pfp.data.marked_by import with_mark_in

log = logging.getLogger(__name__)

_ABSENT = "absent_marks"  # In a dataset's metadata.


def typed_marks(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of `dataset.columns` that makes marks."""
    return {name: made_of for name, made_of in columns.items() if name in (*OUTCOME_MARKS, INTERVENTION)}


def without_absent_marks(episodes: Episodes, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out of `columns` the marks that are null, and those that this dataset lacks, which it then notes."""
    absent = [
        name
        for name, made_of in typed_marks(columns).items()
        if made_of is None or not any(_holds(episodes, stored) for stored in stored_columns_of(made_of, episodes))
    ]
    if absent:
        episodes.metadata[_ABSENT] = absent
    return {name: made_of for name, made_of in columns.items() if name not in absent}


def _holds(episodes: Episodes, name: str) -> bool:
    return episodes.has(name) or name in episodes.unreadable or with_mark_in(episodes, name) is not None


def require_columns_used(datasets: Sequence[Episodes], columns: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
    """Refuse a renaming or a mark that none of the datasets has. A mark of the `trained` model is no slip of typing."""
    marks = typed_marks(columns)
    require_renamings_used(datasets, {name: made_of for name, made_of in columns.items() if name not in marks})
    for name, made_of in marks.items():
        lacking = [episodes for episodes in datasets if name in episodes.metadata.get(_ABSENT, ())]
        if made_of is None:
            continue
        if len(lacking) == len(datasets) and trained.get(name) != made_of:
            advice = suggest(str(made_of), datasets[0].columns)
            raise PfpError(f"dataset.columns.{name}={made_of}, but the data has no column {made_of!r}. {advice}")
        marked_as = "corrected" if name == INTERVENTION else "failed"
        for episodes in lacking:
            log.info("%s has no %r, so that marks none of its episodes as %s.", episodes.path, made_of, marked_as)
