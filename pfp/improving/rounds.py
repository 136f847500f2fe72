"""The loop of `pfp improve`. Each step leaves a whole file or run, and is skipped if that is there."""

import logging
import os
import shlex
from typing import TYPE_CHECKING, Any, Protocol

import pfp
from pfp.core.config_keys import TypedKeys
from pfp.core.errors import PfpError
from pfp.evaluation.summary import RESULTS_FILE, read_results
from pfp.improving.record import Played, Record
from pfp.improving.runs import Runs, TrainKeys
from pfp.improving.settings import ImproveSettings

if TYPE_CHECKING:
    from pfp.improving.scoring import Scorer

log = logging.getLogger(__name__)


class Method(Protocol):
    def rehearse(self, number: int) -> None:
        """Refuse now what would fail only after this round has been played."""

    def complete_round(self, number: int, first_seed: int) -> Played:
        """Play, train and score whatever the round still lacks."""


def improve(settings: ImproveSettings, typed: TypedKeys, keys: TrainKeys, robot: Any = None) -> dict[str, Any]:
    """Begin, continue or extend the rounds, and return what `improve.json` then holds."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise PfpError("`pfp improve` runs in one process. Start it without a launcher.")
    is_on_a_robot = robot is not None or settings.robot is not None
    settings.refuse_unused_with(typed, is_on_a_robot)
    runs = Runs(settings, keys, is_scored=not is_on_a_robot)

    from pfp.improving.corrections.method import Corrections  # They need torch.
    from pfp.improving.corrections.robot import OperatorCorrections
    from pfp.improving.corrections.simulator import ExpertCorrections
    from pfp.improving.reward.method import Reward
    from pfp.improving.scoring import Scorer
    from pfp.runs.bundle import model_hash

    source = pfp.load(runs.source)
    if source.declaration.plans:
        raise PfpError(f"`pfp improve` is for a policy, and {runs.source} is a world model, which plans.")
    scorer = None if is_on_a_robot else Scorer(source, runs.training)
    method: Method
    if scorer is None:
        method = Corrections(runs, source, OperatorCorrections(settings, typed, robot).play)
    elif settings.method == "reward":
        method = Reward(settings, runs, source, scorer)
    else:
        method = Corrections(runs, source, ExpertCorrections(settings, scorer, runs.training.device).play)

    definition = {**settings.definition(is_on_a_robot), "source": model_hash(source)}
    _check_remaining_rounds(settings, runs, Record.read(runs.folder, definition), method, scorer)
    with Record.opened(runs.folder, definition) as record:
        if scorer:
            record.note_source(scorer.score(runs.source, runs.scores(0)))
        for number in range(record.rounds + 1, settings.rounds + 1):
            log.info("Round %d of %d.", number, settings.rounds)
            played = method.complete_round(number, settings.first_seed + record.played_episodes)
            runs.publish(number)
            record.note_round(played, read_results(runs.scores(number) / RESULTS_FILE) if scorer else None)
        runs.publish_if_lost(record.rounds)
        log.info("\n%s\nModel: %s", record.table(), runs.folder / "final")
        return record.to_json()


def _check_remaining_rounds(
    settings: ImproveSettings, runs: Runs, record: Record, method: Method, scorer: "Scorer | None"
) -> None:
    remaining = settings.rounds - record.rounds
    if remaining < 0:
        raise PfpError(
            f"{runs.folder} already has {record.rounds} rounds, so rounds must be at least that. Other commands take "
            f"the policy of round {settings.rounds} as {shlex.quote(f'checkpoint={runs.after(settings.rounds)}')}."
        )
    if remaining:
        if scorer:
            scorer.seeds_to_learn_from(settings.first_seed + record.played_episodes, remaining * settings.episodes)
        method.rehearse(record.rounds + 1)
