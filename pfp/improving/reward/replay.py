"""Every decision so far, as n-step transitions. The only reward is 1, at the end of an episode that succeeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pfp.improving.reward.exploration import Decision

_RETURN_STEPS = 3
_DISCOUNT_OF_A_SUCCESS = 0.5  # Over a successful episode of median length.


@dataclass(frozen=True)
class Replay:
    """Each tensor has a row for each decision, episode after episode.

    Attributes:
        states, offsets: (N, S) and (N, A).
        decisions_left: (N,) in its episode, after this one.
        succeeded: (N,) whether its episode did.
        lengths_of_successes: (successes,) in decisions.
    """

    states: Tensor
    offsets: Tensor
    decisions_left: Tensor
    succeeded: Tensor
    lengths_of_successes: Tensor

    @classmethod
    def of(cls, episodes: Sequence[Sequence[Decision]], successes: Sequence[bool]) -> "Replay":
        lengths = torch.tensor([len(episode) for episode in episodes])
        succeeded = torch.tensor(successes)
        return cls(
            states=torch.stack([decision.state for episode in episodes for decision in episode]),
            offsets=torch.stack([decision.offset for episode in episodes for decision in episode]),
            decisions_left=torch.cat([torch.arange(len(episode)).flip(0) for episode in episodes]),
            succeeded=succeeded.repeat_interleave(lengths),
            lengths_of_successes=lengths[succeeded],
        )

    @classmethod
    def joined(cls, parts: Sequence["Replay"]) -> "Replay":
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in vars(parts[0])})

    def transitions(self) -> dict[str, Tensor]:
        """Return what a critic's target is made of: `reward` + `discount` times the value of `next_state`.

        A failed episode was only cut off, so its value goes on from its last state. That state has no transition.
        """
        discount = _DISCOUNT_OF_A_SUCCESS ** (1 / self.lengths_of_successes.median().item())
        steps = self.decisions_left.clamp(max=_RETURN_STEPS)
        is_rewarded = self.succeeded & (self.decisions_left < _RETURN_STEPS)
        transitions = {
            "state": self.states,
            "offset": self.offsets,
            "reward": discount**steps * is_rewarded,
            "discount": discount**steps * ~is_rewarded,
            "next_state": self.states[torch.arange(len(steps)) + steps],
        }
        return {name: rows[is_rewarded | (steps > 0)] for name, rows in transitions.items()}

    def batches(self, size: int) -> Iterator[dict[str, Tensor]]:
        """Draw batches of transitions without end, with torch's generator."""
        transitions = self.transitions()
        while True:
            drawn = torch.randint(len(transitions["state"]), (size,))
            yield {name: rows[drawn] for name, rows in transitions.items()}
