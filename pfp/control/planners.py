"""Searching for the actions of least cost. A planner sees that cost and nothing else.

Actions are normalised, and batched as (E episodes, S samples, H steps, A).
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from pfp.core.errors import PfpError, require_count
from pfp.tensors.noise import normal


@dataclass
class Problem:
    """`cost` maps (N, H, A) actions and their (N,) episodes to (N,), for at most `batch_size` at a time. `low` and
    `high` are (A,), and each episode's draws follow from its entry in (E,) `keys`. Noise is drawn for every
    `smoothing` steps, and interpolated in between."""

    cost: Callable[[Tensor, Tensor], Tensor]
    low: Tensor
    high: Tensor
    keys: Tensor
    batch_size: int
    smoothing: int = 1

    def _blocks(self, actions: Tensor) -> list[tuple[Tensor, Tensor]]:
        episodes = torch.arange(len(actions), device=actions.device).repeat_interleave(actions.shape[1])
        return list(zip(actions.flatten(0, 1).split(self.batch_size), episodes.split(self.batch_size), strict=True))

    @torch.no_grad()
    def costs(self, actions: Tensor) -> Tensor:
        """(E, S)."""
        return torch.cat([self.cost(*block) for block in self._blocks(actions)]).view(actions.shape[:2])

    @torch.enable_grad()
    def gradients(self, actions: Tensor) -> Tensor:
        blocks = [(own.detach().requires_grad_(), episodes) for own, episodes in self._blocks(actions)]
        return torch.cat([torch.autograd.grad(self.cost(*block).sum(), block[0])[0] for block in blocks]).view_as(
            actions
        )

    def bounded(self, actions: Tensor) -> Tensor:
        return actions.clamp(self.low, self.high)


class Planner:
    """`spread` is that of its first samples, in units of the training actions' own."""

    def __init__(self, *, samples: int = 1, iterations: int = 1, spread: float = 1.0) -> None:
        for name, value in {"samples": samples, "iterations": iterations}.items():
            require_count(f"planner.{name}", value)
        _require_positive("spread", spread)
        self.samples, self.iterations, self.spread = samples, iterations, spread

    def __call__(self, problem: Problem, start: Tensor) -> Tensor:
        """Better actions (E, H, A) than `start`."""
        raise NotImplementedError

    def noise(self, problem: Problem, start: Tensor, iteration: int) -> Tensor:
        """(E, S, H, A), of which each episode's first sample is zero, so that the present plan is always tried."""
        steps, size = start.shape[1:]
        knots = -(-(steps - 1) // problem.smoothing) + 1
        draws = normal(problem.keys, f"plan {iteration}", (self.samples * size, knots)).to(start)
        draws = interpolate(draws, steps, mode="linear", align_corners=True).unflatten(1, (-1, size)).mT
        return draws * (torch.arange(self.samples, device=start.device) > 0)[:, None, None]


def _require_positive(name: str, value: float) -> None:
    if not (isinstance(value, int | float) and value > 0):
        raise PfpError(f"planner.{name} must be above 0, but is {value!r}.")


class CrossEntropy(Planner):
    """Fits a Gaussian to the `elites` cheapest samples, again and again."""

    def __init__(self, elites: int, **shared: int) -> None:
        super().__init__(**shared)
        require_count("planner.elites", elites, minimum=2)
        if elites > self.samples:
            raise PfpError(f"planner.elites={elites} is more than planner.samples={self.samples}.")
        self._elites = elites

    def __call__(self, problem: Problem, start: Tensor) -> Tensor:
        mean, spread = start, torch.full_like(start, self.spread)
        for iteration in range(self.iterations):
            tried = problem.bounded(mean[:, None] + spread[:, None] * self.noise(problem, start, iteration))
            best = problem.costs(tried).topk(self._elites, largest=False).indices
            spread, mean = torch.std_mean(tried.take_along_dim(best[..., None, None], dim=1), dim=1)
        return mean


class MPPI(Planner):
    """Moves to the samples' mean under a softmax of their costs, in units of `temperature` times their spread."""

    def __init__(self, temperature: float, **shared: int) -> None:
        super().__init__(**shared)
        _require_positive("temperature", temperature)
        self._temperature = temperature

    def __call__(self, problem: Problem, start: Tensor) -> Tensor:
        mean = start
        for iteration in range(self.iterations):
            spread = self.spread * (1 - iteration / self.iterations)  # Or the last mean would be as noisy as the first.
            tried = problem.bounded(mean[:, None] + spread * self.noise(problem, start, iteration))
            costs = problem.costs(tried)
            scale = self._temperature * costs.std(dim=1, keepdim=True, correction=0).clamp(min=1e-12)
            mean = ((-costs / scale).softmax(dim=1)[..., None, None] * tried).sum(dim=1)
        return problem.bounded(mean)


class GradientDescent(Planner):
    """Adam at `rate`, falling to zero, from each of `samples` starts. The cheapest end wins."""

    def __init__(self, rate: float, **shared: int) -> None:
        super().__init__(**shared)
        _require_positive("rate", rate)
        self._rate = rate

    def __call__(self, problem: Problem, start: Tensor) -> Tensor:
        actions = problem.bounded(start[:, None] + self.spread * self.noise(problem, start, 0))
        optimizer = torch.optim.Adam([actions])
        for iteration in range(self.iterations):
            optimizer.param_groups[0]["lr"] = self._rate * (1 - iteration / self.iterations)
            actions.grad = problem.gradients(actions)
            optimizer.step()
            actions.copy_(problem.bounded(actions))
        return actions[torch.arange(len(actions)), problem.costs(actions).argmin(dim=1)]


class RandomActions(Planner):
    """The baseline: one sample of the noise, whatever it costs."""

    def __init__(self, spread: float) -> None:
        super().__init__(samples=2, spread=spread)

    def __call__(self, problem: Problem, start: Tensor) -> Tensor:
        return problem.bounded(self.spread * self.noise(problem, start, 0)[:, 1])
