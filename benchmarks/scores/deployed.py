"""Scores a policy in its simulator as a robot would run it: exported, or through the server on one connection.

python -m benchmarks.scores.deployed RUN EPISODES POLICY.onnx
python -m benchmarks.scores.deployed RUN EPISODES PORT
"""

import json
import sys
from contextlib import closing
from pathlib import Path

import pfp
from pfp.core.registry import build
from pfp.core.scores import score_interval, wilson_interval
from pfp.core.spec import Spec
from pfp.tasks.base import FIRST_REPORT_SEED


class ServedRobot:
    def __init__(self, port):
        from openpi_client.websocket_client_policy import WebsocketClientPolicy

        self.client = WebsocketClientPolicy("127.0.0.1", port)

    def reset(self, seed):
        self.client.infer({"reset": True, "seed": seed})

    def act(self, observation):
        return self.client.infer(observation)["actions"][0]


def main(run, episodes, target):
    description = json.loads(Path(run, "final/model.json").read_text())
    task = build("task", description["task"])
    keys = Spec.from_json(description["spec"]).raw_keys
    robot = ServedRobot(int(target)) if target.isdigit() else pfp.ExportedController(target)
    outcomes = []
    with closing(task.env_factory(keys)()) as env:
        env.wanted_keys = keys
        for seed in range(FIRST_REPORT_SEED, FIRST_REPORT_SEED + int(episodes)):
            frame = env.reset(seed=seed)[0]
            robot.reset(seed=seed)
            for _ in range(task.max_steps):
                frame, _, done, _, outcome = env.step(robot.act({key: frame[key] for key in keys}))
                if done:
                    break
            outcomes.append(outcome)
    successes = sum(outcome["success"] for outcome in outcomes)
    scores = [outcome["score"] for outcome in outcomes]
    print("success {}/{} ({:.1%} to {:.1%})".format(successes, len(scores), *wilson_interval(successes, len(scores))))
    print("score {:.3f} ({:.3f} to {:.3f})".format(sum(scores) / len(scores), *score_interval(scores)))


if __name__ == "__main__":
    main(*sys.argv[1:])
