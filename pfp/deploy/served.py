"""The model of `pfp serve`, and the Controllers that its connections get."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pfp.control.controller import Controller
from pfp.core.errors import RangeWarning
from pfp.deploy.settings import ServerSettings
from pfp.models.model import Model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServedModel:
    model: Model
    settings: ServerSettings
    ranker: Model | None = None

    def controller(self, **changes: Any) -> Controller:
        """Build a Controller by the server's settings, but for a client's `changes`."""
        keywords = {
            key: getattr(self.settings, key) for key in ("seed", "latency_steps", "clamp", "guard", "proposals")
        }
        return Controller(self.model, ranker=self.ranker, **{**keywords, **changes})


@contextmanager
def range_warnings() -> Iterator[list[str]]:
    """Yield a list that holds, after the block, the texts of its `RangeWarning`s. They are logged too."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RangeWarning)
        yield notes
    notes += [str(warning.message) for warning in caught if warning.category is RangeWarning]
    for note in notes:
        log.warning("%s", note)
