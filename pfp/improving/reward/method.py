"""The rounds of `method=reward`. Each is a folder that appears whole: a bundle, and what the next round needs."""

from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tqdm import tqdm

import pfp
from pfp.core.errors import PfpError
from pfp.core.storage import build_once, read_json, write_json
from pfp.deploy.example_inputs import example_inputs
from pfp.evaluation.rollouts import roll_out
from pfp.evaluation.simulators import Simulators
from pfp.improving.record import Played
from pfp.improving.reward.actor_critic import ActorCritic
from pfp.improving.reward.exploration import ExploringController
from pfp.improving.reward.replay import Replay
from pfp.improving.runs import Runs
from pfp.improving.scoring import Scorer
from pfp.improving.settings import ImproveSettings
from pfp.models.policy import Policy
from pfp.nets.residual import Residual, proposal
from pfp.runs import bundle

_WIDTH = 128
_EPISODES_BETWEEN_UPDATES = 50
_LEARNER_FILE = "actor_critic.safetensors"
_REPLAY_FILE = "replay.safetensors"  # Of the round's own episodes.
_PLAYED_FILE = "played.json"


class Reward:
    """The constructor makes every check that needs no episode."""

    def __init__(self, settings: ImproveSettings, runs: Runs, source: Any, scorer: Scorer) -> None:
        if not isinstance(source, Policy):
            raise PfpError("method=reward shifts the chunks of a policy, and this model has none.")
        if source.max_delay or scorer.rollout.delay_steps or scorer.rollout.chunking:
            raise PfpError("method=reward needs chunks that arrive at once: no model.max_delay or rollout.delay_steps.")
        self._settings = settings
        self._runs = runs
        self._scorer = scorer
        self._state_size = _state_size(source)

    def rehearse(self, number: int) -> None:
        """A round reads all that it needs before it plays."""

    def complete_round(self, number: int, first_seed: int) -> Played:
        seeds = self._scorer.seeds_to_learn_from(first_seed, self._settings.episodes)
        folder = build_once(self._runs.after(number), partial(self._write_round, number, seeds))
        self._scorer.score(folder, self._runs.scores(number))
        return Played(**read_json(folder / _PLAYED_FILE))

    def _write_round(self, number: int, seeds: range, folder: Path) -> None:
        training = self._runs.training
        policy = pfp.load(self._runs.source, training.device)
        torch.manual_seed(training.seed)
        residual = Residual(self._state_size, policy.chunk_shape[1], _WIDTH, self._settings.residual.scale)
        learner = ActorCritic(residual).to(next(policy.parameters()).device)
        residual.attach_to(policy)
        if number > 1:
            learner.load_state_dict(_read_tensors(self._runs.after(number - 1) / _LEARNER_FILE))
        earlier = [Replay(**_read_tensors(self._runs.after(each) / _REPLAY_FILE)) for each in range(1, number)]

        new, played = self._play_and_learn(policy, learner, earlier, seeds, folder)
        folder.mkdir(exist_ok=True)
        bundle.save(policy, folder / "final", training.bundle.embed_backbone)
        save_file(learner.cpu().state_dict(), folder / _LEARNER_FILE)
        save_file(vars(Replay.joined(new)), folder / _REPLAY_FILE)
        write_json(folder / _PLAYED_FILE, asdict(played))

    def _play_and_learn(
        self, policy: Policy, learner: ActorCritic, earlier: list[Replay], seeds: range, folder: Path
    ) -> tuple[list[Replay], Played]:
        settings = self._settings.residual
        rollout = replace(self._scorer.rollout, videos=0)
        new: list[Replay] = []
        records = []
        with closing(Simulators()) as kept, tqdm(None, "Exploring", len(seeds), unit="episode") as progress:
            for start in range(0, len(seeds), _EPISODES_BETWEEN_UPDATES):
                some_seeds = seeds[start : start + _EPISODES_BETWEEN_UPDATES]
                explorer = ExploringController(policy, settings.noise, rollout.ensemble)
                ended = roll_out(policy, self._scorer.task, rollout, folder, some_seeds, controller=explorer, kept=kept)
                for record in ended:
                    if record.cause:
                        raise PfpError(f"The episode of seed {record.seed} cannot be played: {record.cause}")
                is_first = not (earlier or new)
                decisions = [explorer.decisions[record.seed] for record in ended]
                new.append(Replay.of(decisions, [record.success for record in ended]))
                replay = Replay.joined([*earlier, *new])
                if is_first:
                    learner.actor.fit(replay.states)
                if replay.succeeded.any():
                    seed = (self._runs.training.seed * 100_003 + some_seeds.start) % 2**32
                    learner.fit(replay, settings.updates * len(some_seeds), seed, trains_actor=not is_first)
                records += ended
                progress.update(len(some_seeds))
        if not replay.succeeded.any():
            raise PfpError(
                f"None of {len(seeds)} episodes succeeded, so there is nothing to learn from. Lower residual.noise, "
                "raise episodes, or begin with method=corrections."
            )
        successes = sum(record.success for record in records)
        return new, Played(len(records), successes, steps=sum(record.steps for record in records))


def _read_tensors(file: Path) -> dict[str, torch.Tensor]:
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise PfpError(
            f"{file} is missing, cut off or damaged, and the next round needs it. Restore it, or choose a new out_name."
        ) from error


@torch.no_grad()
def _state_size(policy: Policy) -> int:
    inputs = example_inputs(policy, 1)
    features, goal = policy.encode_batch(inputs)
    if "condition" not in features:
        raise PfpError("method=reward reads a policy's features as `condition`, which this one's `encode` lacks.")
    _, states = proposal(policy, features, inputs["noise"], goal)
    return states.shape[1]
