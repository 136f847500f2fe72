"""Ranks a Push-T policy's chunks with the simulator itself, which shows what a perfect world model could gain.

python -m benchmarks.scores.ranking_bound RUN OUT PROPOSALS EPISODES

RUN must observe the state. OUT gets a results.json, which `pfp compare` takes.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import pfp
from pfp.control.batched import BatchedController, predict_chunks
from pfp.evaluation.results import write_results
from pfp.evaluation.rollouts import roll_out
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.summary import headline
from pfp.runs.description import build_task
from pfp.tasks.pusht.env import PushTEnv
from pfp.tasks.pusht.geometry import ANGLE, BLOCK, BLOCK_CORNERS, GOAL_STATE


def corners_of(state):
    cos = np.cos(state[ANGLE])
    sin = np.sin(state[ANGLE])
    return state[BLOCK] + np.array(BLOCK_CORNERS) @ np.array([[cos, sin], [-sin, cos]])


class SimulatorRanking(BatchedController):
    """Executes the proposal after which the block's corners are nearest to the goal's."""

    def __init__(self, policy, proposals):
        super().__init__(policy)
        self._proposals = proposals
        self._scratch = PushTEnv()
        self._twins = {}  # They follow each episode, for the agent's speed, which no frame holds.

    def reset(self, slot, seed, goal=None):
        super().reset(slot, seed, goal)
        self._twins.setdefault(slot, PushTEnv()).reset(seed=seed)

    def act(self, frames):
        actions = super().act(frames)
        for slot, action in actions.items():
            self._twins[slot].step(action)
        return actions

    def predict(self, histories, rng_keys):
        proposed = predict_chunks(self._model, self._batch_of(histories, rng_keys), self._proposals)
        chunks = self._limits(torch.from_numpy(proposed)).numpy()
        by_episode = zip(histories, np.split(chunks, len(histories)), strict=True)
        return np.array([min(options, key=self._cost_for(history)) for history, options in by_episode])

    def _cost_for(self, history):
        def cost(chunk):
            self._scratch.reset(options={"state": history.frames[-1]["state"]})
            simulator = self._scratch._env
            simulator.agent.velocity = self._twins[history.slot]._env.agent.velocity
            simulator._get_coverage = lambda: 0.0  # It is a third of a step's time.
            for action in chunk:
                state, *_ = simulator.step(action.astype(np.float64))
            return np.linalg.norm(corners_of(state) - corners_of(GOAL_STATE), axis=1).mean()

        return cost


def main(run, out, proposals, episodes):
    policy = pfp.load(run)
    task = build_task(policy)
    settings = RolloutSettings(int(episodes), videos=0, in_process=True)
    out = Path(out)
    out.mkdir(parents=True)
    controller = SimulatorRanking(policy, int(proposals))
    records = roll_out(policy, task, settings, out, progress=True, controller=controller)
    ranking = {"bundle_hash": None, "proposals": int(proposals)}
    alone = roll_out(policy, task, settings, out, progress=True)
    print(headline(write_results(out, records, policy, task, settings, None, Path(run), ranking, unranked=alone)))


if __name__ == "__main__":
    main(*sys.argv[1:])
