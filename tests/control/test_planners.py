"""A damped point mass, whose cheapest actions least squares gives exactly."""

import pytest
import torch

from pfp.control.planners import PlanningProblem
from pfp.core.registry import build

STEPS = 4
EFFORT = 0.3
# The last position is REACH @ actions, for each axis.
REACH = torch.tensor([sum(0.8**age for age in range(STEPS - step)) for step in range(STEPS)])
GOALS = torch.tensor([[2.0, -1.0], [-3.0, 0.5]])
PLANNERS = [
    {"name": "cem", "samples": 300, "elites": 30, "iterations": 25},
    {"name": "icem", "samples": 300, "elites": 30, "iterations": 25},
    {"name": "mppi", "samples": 1000, "iterations": 80, "temperature": 0.1, "spread": 0.3},
    {"name": "gradient", "samples": 2, "iterations": 200, "rate": 0.2},
]


def plan(config, limit=5.0, episodes=slice(None), batch_size=512):
    goals = GOALS[episodes]
    sizes = []

    def cost(actions, owners):
        sizes.append(len(actions))
        position = 0
        speed = 0
        for action in actions.unbind(dim=1):
            speed = 0.8 * speed + action
            position = position + speed
        return (position - goals[owners]).square().sum(dim=1) + EFFORT * actions.square().sum(dim=(1, 2))

    problem = PlanningProblem(
        cost, torch.full((2,), -limit), torch.full((2,), limit), torch.arange(2)[episodes], batch_size
    )
    actions = build("planner", config)(problem, torch.zeros(len(goals), STEPS, 2))
    assert max(sizes) <= batch_size
    return actions


@pytest.mark.parametrize("config", PLANNERS, ids=lambda config: config["name"])
def test_it_finds_the_optimum_with_and_without_bounds(config):
    optimum = REACH[None, :, None] * GOALS[:, None] / (REACH @ REACH + EFFORT)
    torch.testing.assert_close(plan(config), optimum, atol=0.04, rtol=0)
    bounded = plan(config, limit=0.1)
    assert bounded.abs().max() <= 0.1 + 1e-7
    torch.testing.assert_close(bounded[..., 0], 0.1 * optimum[..., 0].sign(), atol=0.01, rtol=0)


@pytest.mark.parametrize("config", PLANNERS, ids=lambda config: config["name"])
def test_a_plan_depends_on_neither_the_other_episodes_nor_the_memory_bound(config):
    config = {**config, "iterations": 3}
    torch.testing.assert_close(plan(config, episodes=slice(1, 2), batch_size=7), plan(config)[1:], atol=1e-4, rtol=0)


def test_icem_returns_the_cheapest_candidate_that_it_saw_where_the_elites_mean_lies_between_two_ways():
    seen = []

    def cost(actions, owners):
        seen.append((actions.abs() - 1).square().sum(dim=(1, 2)))
        return seen[-1]

    problem = PlanningProblem(cost, torch.tensor([-3.0]), torch.tensor([3.0]), torch.arange(1), 512)
    search = {"samples": 200, "elites": 40, "iterations": 3}
    best = build("planner", {"name": "icem", **search})(problem, torch.zeros(1, 2, 1))
    least = torch.cat(seen).min()
    mean = build("planner", {"name": "cem", **search})(problem, torch.zeros(1, 2, 1))
    assert cost(best, None) == least < 0.05 < cost(mean, None)
