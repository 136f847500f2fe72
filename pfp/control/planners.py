"""Searching for the actions of least cost. A planner sees that cost and nothing else.

Actions are normalised. A plan is (b, horizon, action) for b episodes, and candidates are (b, sample, horizon, action).
"""

import math
from dataclasses import dataclass, field

import torch
from einops import rearrange, reduce, repeat
from torch import Tensor
from torch.nn.functional import interpolate

from pfp.control.batch_sizes import Compute, DeviceBatchSize, in_batches
from pfp.core.errors import PfpError, require_count
from pfp.tensors.noise import normal
from pfp.tensors.threads import Workers


@dataclass(frozen=True)
class PlanningProblem:
    """What a planner minimises, for several episodes at once.

    Attributes:
        cost: Maps (n, horizon, action) candidates, and the (n,) episodes that they belong to, to (n,) costs.
        low: (action,), the least allowed action.
        high: (action,), the greatest.
        rng_keys: (b,), from which each episode's noise is drawn. They are on the actions' device.
        batch_size: The most candidates that `cost` is given at once, by all workers together.
        smoothing: Noise is drawn for every so many steps, and interpolated in between.
        workers: They call `cost` side by side.
    """

    cost: Compute
    low: Tensor
    high: Tensor
    rng_keys: Tensor
    batch_size: int | DeviceBatchSize
    smoothing: int = 1
    workers: Workers = field(default_factory=Workers)

    def costs(self, candidates: Tensor) -> Tensor:
        """Return the (b, sample) costs of (b, sample, horizon, action) candidates."""
        return self._for_each_candidate(self._cost_alone, candidates)

    def gradients(self, candidates: Tensor) -> Tensor:
        """Return the gradient of each candidate's cost, in the candidates' shape."""
        return self._for_each_candidate(self._gradient, candidates)

    def _cost_alone(self, actions: Tensor, episodes: Tensor) -> Tensor:
        with torch.no_grad():
            return self.cost(actions, episodes)

    def _gradient(self, actions: Tensor, episodes: Tensor) -> Tensor:
        with torch.enable_grad():
            actions = actions.detach().requires_grad_()
            return torch.autograd.grad(self.cost(actions, episodes).sum(), actions)[0]

    def bounded(self, actions: Tensor) -> Tensor:
        """Clamp (..., action) actions to the allowed range."""
        return actions.clamp(self.low, self.high)

    def _for_each_candidate(self, compute: Compute, candidates: Tensor) -> Tensor:
        """Split the candidates into the arguments of `cost`, and join what `compute` makes of those."""
        num_episodes, num_samples = candidates.shape[:2]
        actions = rearrange(candidates, "b sample horizon action -> (b sample) horizon action")
        episodes = repeat(torch.arange(num_episodes, device=candidates.device), "b -> (b sample)", sample=num_samples)
        results = in_batches(compute, actions, episodes, self.batch_size, self.workers)
        return results.unflatten(0, (num_episodes, num_samples))


class Planner:
    """A search that improves a plan.

    Args:
        samples: Candidates for each episode in each iteration.
        iterations: Rounds of the search.
        spread: The standard deviation of the first candidates, in normalised units.
    """

    def __init__(self, *, samples: int = 1, iterations: int = 1, spread: float = 1.0) -> None:
        require_count("planner.samples", samples)
        require_count("planner.iterations", iterations)
        _require_positive("spread", spread)
        self.samples = samples
        self.iterations = iterations
        self.spread = spread

    def __call__(self, problem: PlanningProblem, start: Tensor) -> Tensor:
        """Return a (b, horizon, action) plan that costs less than `start`."""
        raise NotImplementedError

    def noise(self, problem: PlanningProblem, start: Tensor, iteration: int) -> Tensor:
        """Draw (b, sample, horizon, action) noise. The first sample is zero, so the present plan is always tried."""
        _, horizon, action_size = start.shape
        num_knots = math.ceil((horizon - 1) / problem.smoothing) + 1
        knots = normal(problem.rng_keys, f"plan {iteration}", (self.samples * action_size, num_knots)).to(start)
        noise = interpolate(knots, horizon, mode="linear", align_corners=True)
        noise = rearrange(noise, "b (sample action) horizon -> b sample horizon action", action=action_size)
        is_perturbed = torch.arange(self.samples, device=start.device) > 0
        return noise * rearrange(is_perturbed, "sample -> sample 1 1")


def _require_positive(name: str, value: float) -> None:
    if not (isinstance(value, int | float) and value > 0):
        raise PfpError(f"planner.{name} must be above 0, but is {value!r}.")


def _for_each_sample(plan: Tensor) -> Tensor:
    return rearrange(plan, "b horizon action -> b 1 horizon action")


class CrossEntropy(Planner):
    """The cross-entropy method: each iteration fits a diagonal Gaussian to the `elites` cheapest candidates."""

    def __init__(self, elites: int, **shared: int) -> None:
        super().__init__(**shared)
        require_count("planner.elites", elites, minimum=2)
        if elites > self.samples:
            raise PfpError(f"planner.elites={elites} is more than planner.samples={self.samples}.")
        self._elites = elites

    def __call__(self, problem: PlanningProblem, start: Tensor) -> Tensor:
        mean = start
        std = torch.full_like(start, self.spread)
        for iteration in range(self.iterations):
            candidates = self._candidates(problem, mean, std, iteration)
            elites, _ = self._cheapest(candidates, problem.costs(candidates))
            std, mean = torch.std_mean(elites, dim=1)
        return mean

    def _candidates(self, problem: PlanningProblem, mean: Tensor, std: Tensor, iteration: int) -> Tensor:
        return problem.bounded(_for_each_sample(mean) + _for_each_sample(std) * self.noise(problem, mean, iteration))

    def _cheapest(self, candidates: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (b, elite, horizon, action) elites and their (b, elite) costs, the cheapest first."""
        least_costs, places = costs.topk(self._elites, largest=False)
        return candidates.take_along_dim(rearrange(places, "b elite -> b elite 1 1"), dim=1), least_costs


class ElitistCrossEntropy(CrossEntropy):
    """The elites also compete in the next iteration, and the cheapest of all is the plan (Pinneri et al., 2020).

    So no plan is worse than its start, and a wide search is safe: the mean of two ways round an object may be neither.
    """

    def __call__(self, problem: PlanningProblem, start: Tensor) -> Tensor:
        candidates = self._candidates(problem, start, torch.full_like(start, self.spread), 0)
        elites, costs = self._cheapest(candidates, problem.costs(candidates))
        for iteration in range(1, self.iterations):
            std, mean = torch.std_mean(elites, dim=1)
            candidates = self._candidates(problem, mean, std, iteration)
            all_costs = torch.cat([costs, problem.costs(candidates)], dim=1)
            elites, costs = self._cheapest(torch.cat([elites, candidates], dim=1), all_costs)
        return elites[:, 0]


class MPPI(Planner):
    """Model predictive path integral control: each iteration moves to a weighted mean of the candidates.

    weights = softmax(-costs / (temperature * std(costs)))
    """

    def __init__(self, temperature: float, **shared: int) -> None:
        super().__init__(**shared)
        _require_positive("temperature", temperature)
        self._temperature = temperature

    def __call__(self, problem: PlanningProblem, start: Tensor) -> Tensor:
        mean = start
        for iteration in range(self.iterations):
            std = self.spread * (1 - iteration / self.iterations)  # Or the last mean would be as noisy as the first.
            candidates = problem.bounded(_for_each_sample(mean) + std * self.noise(problem, start, iteration))
            costs = problem.costs(candidates)
            cost_scale = self._temperature * costs.std(dim=1, keepdim=True, correction=0).clamp(min=1e-12)
            weights = rearrange((-costs / cost_scale).softmax(dim=1), "b sample -> b sample 1 1")
            mean = reduce(weights * candidates, "b sample horizon action -> b horizon action", "sum")
        return problem.bounded(mean)


class GradientDescent(Planner):
    """Adam from each of `samples` starts, at a learning `rate` that falls linearly to zero. The cheapest end wins."""

    def __init__(self, rate: float, **shared: int) -> None:
        super().__init__(**shared)
        _require_positive("rate", rate)
        self._rate = rate

    def __call__(self, problem: PlanningProblem, start: Tensor) -> Tensor:
        candidates = problem.bounded(_for_each_sample(start) + self.spread * self.noise(problem, start, 0))
        optimizer = torch.optim.Adam([candidates])
        for iteration in range(self.iterations):
            optimizer.param_groups[0]["lr"] = self._rate * (1 - iteration / self.iterations)
            candidates.grad = problem.gradients(candidates)
            optimizer.step()
            candidates.copy_(problem.bounded(candidates))
        cheapest = problem.costs(candidates).argmin(dim=1)
        return candidates[torch.arange(len(candidates), device=start.device), cheapest]


class RandomActions(Planner):
    """The baseline: one sample of the noise, whatever it costs."""

    def __init__(self, spread: float) -> None:
        super().__init__(samples=2, spread=spread)  # The first sample is always zero.

    def __call__(self, problem: PlanningProblem, start: Tensor) -> Tensor:
        return problem.bounded(self.spread * self.noise(problem, start, 0)[:, 1])
