"""LeRobot's half of the comparisons, run in LeRobot's own environment. It answers with lines of JSON.

`Learner` uses its dataset, sampler, processors, policy and optimizer as its training script does, without Accelerate.
"""

import json
import math
import os
import sys
import time
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from lerobot.configs.types import FeatureType, NormalizationMode
from lerobot.datasets.factory import resolve_delta_timestamps
from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata
from lerobot.datasets.sampler import EpisodeAwareSampler
from lerobot.policies.diffusion.configuration_diffusion import DiffusionConfig
from lerobot.policies.diffusion.modeling_diffusion import DiffusionPolicy
from lerobot.policies.diffusion.processor_diffusion import make_diffusion_pre_post_processors
from lerobot.utils.feature_utils import dataset_to_policy_features
from lerobot.utils.utils import cycle

from pfp.tasks.pusht.env import PushTEnv
from pfp.tasks.pusht.geometry import BLOCK_CORNERS

AGENT = "observation.state"
BLOCK = "observation.environment_state"
IMAGE = "observation.image"
REPO = "local/pusht"
WIDTHS = (32, 64, 128)
BATCH_SIZE = 64
RATE = 1e-3
WARMUP_STEPS = 200
MAX_EPISODE_STEPS = 300
# When to score, as a share of the training time, and with which sampler and how many of its steps.
SCORINGS = [(0.1, "DDIM", 10), (0.25, "DDIM", 10), (0.5, "DDIM", 10), (1.0, "DDIM", 10), (1.0, "DDPM", 100)]


def answer(**content):
    print("answer", json.dumps(content), flush=True)


def observed(states):
    """(N, 5) states to the numbers that pfp's `pusht_corners` gives: the agent, the block's corners and its heading."""
    heading = np.exp(1j * states[:, 4:])
    corners = states[:, 2:3] + 1j * states[:, 3:4] + heading * (np.array(BLOCK_CORNERS) @ [1, 1j])
    block = np.hstack([corners, heading]).astype(np.complex64).view(np.float32)
    return {AGENT: states[:, :2].astype(np.float32), BLOCK: block}


def write(arrays, root):
    """A dataset of the episodes in an .npz file: with images if it has any, else with the block's corners."""
    arrays = dict(np.load(arrays))
    columns = {**observed(arrays["state"]), "action": arrays["action"]}
    features = {key: {"dtype": "float32", "shape": column.shape[1:], "names": None} for key, column in columns.items()}
    if "img" in arrays:
        del columns[BLOCK], features[BLOCK]
        columns[IMAGE] = arrays["img"]
        features[IMAGE] = {"dtype": "video", "shape": (96, 96, 3), "names": ["height", "width", "channels"]}
    dataset = LeRobotDataset.create(REPO, 10, features, root=root, video_backend="pyav")
    for rows in np.split(np.arange(len(arrays["action"])), np.cumsum(arrays["lengths"])[:-1]):
        for row in rows:
            dataset.add_frame({**{key: column[row] for key, column in columns.items()}, "task": "push"})
        dataset.save_episode()
    dataset.finalize()
    # Run as root, the AV1 encoder leaves this thread at real-time priority, which starves the others on one core.
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    answer()


class Learner:
    def __init__(self, root):
        torch.manual_seed(0)
        meta = LeRobotDatasetMetadata(REPO, root=root)
        features = dataset_to_policy_features(meta.features)
        self.config = config = DiffusionConfig(
            input_features={key: feature for key, feature in features.items() if feature.type != FeatureType.ACTION},
            output_features={"action": features["action"]},
            device="cpu",
            n_obs_steps=2,
            horizon=16,
            n_action_steps=8,
            down_dims=WIDTHS,
            diffusion_step_embed_dim=64,
            pretrained_backbone_weights=None,
            optimizer_lr=RATE,
        )
        # Its default leaves the block's corners in pixels, from which it hardly learns.
        config.normalization_mapping["ENV"] = NormalizationMode.MIN_MAX
        times = resolve_delta_timestamps(config, meta)
        dataset = LeRobotDataset(REPO, root=root, delta_timestamps=times, video_backend="pyav")
        ends = meta.episodes["dataset_from_index"], meta.episodes["dataset_to_index"]
        sampler = EpisodeAwareSampler(*ends, drop_n_last_frames=config.drop_n_last_frames, shuffle=True)
        self.batches = cycle(torch.utils.data.DataLoader(dataset, BATCH_SIZE, sampler=sampler, drop_last=True))
        self.policy = DiffusionPolicy(config)
        self.preprocess, self.postprocess = make_diffusion_pre_post_processors(config, meta.stats)
        self.optimizer = config.get_optimizer_preset().build(self.policy.parameters())
        self.parameters = sum(parameter.numel() for parameter in self.policy.parameters())

    def step(self):
        self.policy.train()
        batch = self.preprocess(next(self.batches))
        loss, _ = self.policy(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.policy.parameters(), 10.0)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def scores(self, seeds, scheduler, steps):
        """Each episode's score, in the simulator and by the rule that pfp's are measured with."""
        settings = {**vars(self.config), "noise_scheduler_type": scheduler, "num_inference_steps": steps}
        policy = DiffusionPolicy(DiffusionConfig(**settings)).eval()
        policy.load_state_dict(self.policy.state_dict())
        envs = [PushTEnv() for _ in seeds]
        states = np.stack([env.reset(seed=seed)[0]["state"] for env, seed in zip(envs, seeds, strict=True)])
        scores = [0.0] * len(envs)
        playing = set(range(len(envs)))
        for _ in range(MAX_EPISODE_STEPS):
            batch = self.preprocess({key: torch.from_numpy(array) for key, array in observed(states).items()})
            actions = self.postprocess(policy.select_action({key: batch[key] for key in (AGENT, BLOCK)})).numpy()
            for index in sorted(playing):
                frame, _, solved, _, outcome = envs[index].step(actions[index])
                states[index] = frame["state"]
                scores[index] = outcome["score"]
                if solved:
                    playing.remove(index)
        return scores


def learn(root, minutes, first_seed, episodes):
    """Train for `minutes`, over which the rate follows a cosine, and score on the way, after each line of input."""
    learner = Learner(root)
    budget = 60 * float(minutes)
    spent = 0.0
    steps = 0
    seeds = range(int(first_seed), int(first_seed) + int(episodes))
    for share, sampler, sampler_steps in SCORINGS:
        input()
        while spent < share * budget:
            started = time.process_time()
            steps += 1
            rate = RATE * min(1, steps / WARMUP_STEPS) * (1 + math.cos(math.pi * spent / budget)) / 2
            learner.optimizer.param_groups[0]["lr"] = rate
            learner.step()
            spent += time.process_time() - started
        scores = learner.scores(seeds, sampler, sampler_steps)
        answer(seconds=spent, steps=steps, parameters=learner.parameters, sampler=sampler, scores=scores)


def train_on_request(root, *options):
    """Run `lerobot-train` itself. It pauses until a line of input, `[steps, bf16, clock]`, and times so many steps."""
    from lerobot.scripts import lerobot_train

    usual_update = lerobot_train.update_policy

    def turns(policy):
        for line in sys.stdin:
            steps, bf16, clock_name = json.loads(line)
            clock = getattr(time, clock_name)
            started = clock()
            yield from [bf16] * steps
            answer(seconds=clock() - started, parameters=sum(parameter.numel() for parameter in policy.parameters()))
        sys.exit()

    cached_turns = cache(turns)

    def update_policy(metrics, policy, *arguments, **keywords):
        autocast = torch.autocast("cpu", torch.bfloat16, enabled=next(cached_turns(policy)))
        with mock.patch.object(policy, "forward", autocast(policy.forward)):
            return usual_update(metrics, policy, *arguments, **keywords)

    place = [f"--dataset.repo_id={REPO}", f"--dataset.root={root}", f"--output_dir={root.parent / 'outputs'}"]
    only_steps = ["--policy.device=cpu", "--policy.push_to_hub=false", "--save_checkpoint=false"]
    only_steps.append("--trackio.enable=false")  # It would upload its log.
    sys.argv[1:] = [*place, *only_steps, "--policy.pretrained_backbone_weights=null", *options]
    with mock.patch.object(lerobot_train, "update_policy", update_policy):
        lerobot_train.main()


if __name__ == "__main__":
    job, path, *rest = sys.argv[1:]
    {"write": write, "learn": learn, "train": train_on_request}[job](Path(path), *rest)
