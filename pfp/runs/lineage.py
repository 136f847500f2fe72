"""Which process trained which steps of a run. It tells a copy that is behind from one that went on apart."""

import math
import uuid
from itertools import zip_longest
from typing import Any

# [step, id] for each process whose steps the run still holds: it trained from that step until the next one's.
Lineage = list[list[Any]]

# Begins the ids that a migration made from a run's durations. Two copies may share one and still differ.
GUESSED = "until-"


def continued(lineage: Lineage, step: int) -> Lineage:
    """Return the lineage of a run that a new process takes up at `step`."""
    return [*(entry for entry in lineage if entry[0] < step), [step, uuid.uuid4().hex[:12]]]


def last_shared_step(first: Lineage, second: Lineage) -> float:
    """Return the step up to which two copies of a run were trained by the same processes. It may be infinite."""
    for pair in zip_longest(first, second):
        if pair[0] != pair[1]:
            return min(entry[0] for entry in pair if entry)
    return math.inf


def is_known(lineage: Lineage, step: int) -> bool:
    """Tell whether the process that reached `step` was recorded, and not guessed."""
    ids = [identifier for start, identifier in lineage if start < step]
    return bool(ids) and not ids[-1].startswith(GUESSED)
