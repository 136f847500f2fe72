"""Learning from an operator's corrections, after IWR (Mandlekar et al., 2020) and Sirius (Liu et al., 2023).

The column `intervention`, as LeRobot writes it, is true at the steps at which the operator acted.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.data.episodes import Episodes

INTERVENTION = "intervention"
POLICY = "policy"  # An episode's attribute: the hash of the model that played it.
CORRECTED_FAILURES = "pfp_corrected_failures"  # In a dataset's metadata: the numbers of those episodes.
MOST_REPEATS = 10  # Or a few seconds of corrections would fill half of every batch.

_LEFT_OUT, _POLICY, _OPERATOR = range(3)


@dataclass
class CorrectionSettings:
    """The `dataset.corrections.*` keys."""

    share: float | None = 0.5
    lead_steps: int | None = None
    policy_steps: str = "keep"

    def __post_init__(self) -> None:
        if self.share is not None and not 0 <= self.share < 1:
            raise PfpError(f"dataset.corrections.share must be null, or from 0 to below 1, but is {self.share}.")
        require_count("dataset.corrections.lead_steps", self.lead_steps or 0, minimum=0)
        require_choice("dataset.corrections.policy_steps", self.policy_steps, ("keep", "skip"))

    def apply_to(self, episodes: Episodes) -> bool:
        return self.share is not None and episodes.has(INTERVENTION)

    def segments_of(self, episodes: Episodes, spec: Spec) -> "Segments | None":
        return Segments.of(episodes, self, len(spec.action_offsets) * spec.stride) if self.apply_to(episodes) else None


def interventions(episodes: Episodes, episode: int) -> NDArray[np.bool_]:
    """Return, for each step of an episode, whether the operator acted."""
    flags = episodes.read(INTERVENTION, episode)
    if flags.size != len(flags) or flags.dtype.kind not in "fiub" or not np.isin(flags, (0, 1)).all():
        raise episodes.fault(
            INTERVENTION,
            episode,
            "must be true or false at each step, to say who acted. If it means something else, set "
            "dataset.corrections.share=null",
        )
    return flags.ravel().astype(bool)


@dataclass(frozen=True)
class Segments:
    """A table's episodes, cut at each handover. Every array has an entry for each row.

    Attributes:
        is_imitated: False for the policy's steps that led to a correction or to a failure.
        first_steps, last_steps: Of the row's segment, counted in its episode.
    """

    is_correction: NDArray[np.bool_]
    is_imitated: NDArray[np.bool_]
    first_steps: NDArray[np.int64]
    last_steps: NDArray[np.int64]

    @classmethod
    def of(cls, episodes: Episodes, settings: CorrectionSettings, chunk_steps: int) -> "Segments":
        """`chunk_steps` is the span of a chunk, which is how far back a correction blames the policy by default."""
        lead_steps = chunk_steps if settings.lead_steps is None else settings.lead_steps
        failures = set(episodes.metadata.get(CORRECTED_FAILURES, ()))
        roles = []
        for episode, number in enumerate(episodes.numbers):
            trusts_policy = settings.policy_steps == "keep" and number not in failures
            roles.append(_roles(interventions(episodes, episode), lead_steps, trusts_policy))
        first_steps, last_steps = np.concatenate([_bounds(of_episode) for of_episode in roles], axis=1)
        of_rows = np.concatenate(roles)
        return cls(of_rows == _OPERATOR, of_rows != _LEFT_OUT, first_steps, last_steps)


def _roles(is_correction: NDArray[np.bool_], lead_steps: int, trusts_policy: bool) -> NDArray:
    steps = np.arange(len(is_correction))
    next_corrections = np.minimum.accumulate(np.where(is_correction, steps, np.inf)[::-1])[::-1]
    is_trusted = trusts_policy & (next_corrections - steps > lead_steps)
    return np.select([is_correction, is_trusted], [_OPERATOR, _POLICY], _LEFT_OUT)


def _bounds(roles: NDArray) -> NDArray[np.int64]:
    """Return (2, steps): the first and the last step of the run of equal roles that each step is in."""
    starts = np.flatnonzero(np.diff(roles, prepend=-1))
    lengths = np.diff(starts, append=len(roles))
    return np.repeat([starts, starts + lengths - 1], lengths, axis=1)


def repeats_for(share: float, corrections: int, others: int) -> float:
    """Return how often an epoch holds each window of a correction, for those to make up `share` of it."""
    return float(np.clip(share / (1 - share) * others / corrections, 1, MOST_REPEATS))
