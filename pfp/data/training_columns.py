"""Columns that only training reads, such as rewards and sample weights. No robot is asked for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, suggest
from pfp.core.spec import Spec
from pfp.data.cache import digest_of
from pfp.data.corrections import INTERVENTION, CorrectionSettings
from pfp.data.episodes import Episodes
from pfp.data.table import Table


@dataclass(frozen=True)
class TrainingColumns:
    """The names of those that a model has `declared` and of `dataset.sample_weight`'s, and how to take `corrections`.

    That is None for a model that does not imitate.
    """

    declared: Sequence[str] = ()
    weight: str | None = None
    corrections: CorrectionSettings | None = None

    @property
    def names(self) -> list[str]:
        return [*self.declared, *([self.weight] if self.weight else []), INTERVENTION]

    def add_to(self, table: Table, episodes: Episodes, spec: Spec) -> None:
        """Read them into the table of `episodes`. They count in its digests, so a run notices when they change."""
        table.extras = {name: _read(episodes, name, "The model reads the column") for name in self.declared}
        added = {f"columns/{name}": values for name, values in table.extras.items()}
        if self.weight:
            table.sample_weights = added["columns/"] = self._weights(table, episodes)
        if self.corrections and table.labelled:
            table.segments = self.corrections.segments_of(episodes, spec)
        if table.segments is not None:
            added["segments/"] = np.stack([table.segments.is_correction, table.segments.is_imitated], axis=1)
        ends = table.first_rows[1:]
        digests = {key: [digest_of([rows]) for rows in np.split(values, ends)] for key, values in added.items()}
        table.digests = {**table.digests, **digests}

    def _weights(self, table: Table, episodes: Episodes) -> NDArray[np.float32]:
        if not table.labelled:  # A video's samples all count alike.
            return np.ones(table.lengths.sum(), np.float32)
        name = str(self.weight)
        values = _read(episodes, name, "dataset.sample_weight names")
        if values.size != len(values):
            raise PfpError(
                f"dataset.sample_weight needs one number a step, and {name!r} of {episodes.path} has the shape "
                f"{values.shape[1:]}. To take its first entry, set dataset.columns.weight=\"'{name}[0:1]'\" "
                "dataset.sample_weight=weight."
            )
        weights = values.ravel().astype(np.float32)
        for row in np.flatnonzero(weights < 0)[:1]:
            episode = int(np.searchsorted(table.first_rows, row, side="right")) - 1
            step = row - table.first_rows[episode]
            raise episodes.fault(name, episode, f"is {weights[row]:g} at step {step}, and a weight cannot be below 0")
        return weights


def require_alike(tables: Sequence[Table]) -> None:
    """Refuse a declared column whose shape differs between datasets, and give it one type in all of them."""
    for name in tables[0].extras:
        shapes = {table.extras[name].shape[1:] for table in tables}
        if len(shapes) > 1:
            raise PfpError(f"The model reads the column {name!r}, whose shape differs between the datasets: {shapes}.")
        common_type = np.result_type(*(table.extras[name] for table in tables))
        for table in tables:
            values = table.extras[name].astype(np.float32 if common_type.kind == "f" else common_type, copy=False)
            table.extras = {**table.extras, name: values}


def _read(episodes: Episodes, name: str, asker: str) -> NDArray:
    """Return a column's (rows, ...) values as float32, int64 or bool. An episode's attribute holds at each step."""
    rows = []
    for episode in range(len(episodes)):
        attributes = episodes.episode_metadata(episode)
        if episodes.has(name):
            values = episodes.read(name, episode)
        elif isinstance(attributes.get(name), Real | np.bool_):
            values = np.full(episodes.lengths[episode], attributes[name])
        else:
            raise PfpError(
                f"{asker} {name!r}, and episode {episodes.numbers[episode]} of {episodes.path} has no column or "
                f"numeric attribute of that name. {suggest(name, [*episodes.columns, *attributes])}"
            )
        if values.dtype.kind not in "fiub":
            raise episodes.fault(name, episode, "holds no numbers")
        if values.dtype.kind != "b":
            values = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        if not np.isfinite(values).all():
            raise episodes.fault(name, episode, "has NaN or infinite values")
        rows.append(values)
    joined = np.concatenate(rows)
    return joined.astype(np.float32) if joined.dtype.kind == "f" else joined
