"""Where the source and the rounds are, and the settings that the rounds take from the source."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pfp.core.config_keys import Choices, TypedKeys, is_under
from pfp.core.errors import PfpError
from pfp.core.storage import remove, staged
from pfp.improving.drift import SOURCE_SCORES
from pfp.improving.settings import ImproveSettings
from pfp.runs.drift import OF_THE_COMMAND
from pfp.runs.folder import RunFolder, RunRecord
from pfp.runs.improvement import is_improvement, round_folder
from pfp.runs.model_choice import existing_run
from pfp.training.config.continuation import Config, with_choices
from pfp.training.config.settings import TrainSettings
from pfp.training.engine.extras import Extras

_SCORED_EPISODES = 50
_KEYS_OF_A_ROUND = ("run_name", "ckpt_dir", "remote_dir", "load_path", "resume_from", "reinitialize", "prepare_only")
_KEYS_OF_SELECTION = ("rollout.episodes", "rollout.interval", "rollout.metric", "rollout.selection_seed")
_KEYS_FOR_A_RESIDUAL = ("rollout", "task", "device", "seed", "bundle.embed_backbone")


@dataclass(frozen=True)
class TrainKeys:
    """What the keys in `train` give.

    Attributes:
        composed, choices, typed: `pfp train`'s config under them.
        check: Turns a run's config into its settings.
        extras: Builds the objects that a run's config names.
    """

    composed: Config
    choices: Choices
    typed: TypedKeys
    check: Callable[[Config], TrainSettings]
    extras: Callable[[Config], Extras]


class Runs:
    """Round 0 is the source.

    Attributes:
        config, training: The source's config under the `keys`, and its settings.
    """

    def __init__(self, settings: ImproveSettings, keys: TrainKeys, is_scored: bool) -> None:
        self.source = existing_run(settings.ckpt_dir, str(settings.run_name)).absolute()
        source_record = _record_of_the_source(self.source)
        self.folder = settings.folder
        self.keys = keys
        self.train_words = settings.train
        _refuse_settled_keys(keys, settings.method)
        self.config = with_choices(source_record.config, keys.composed, [*keys.choices.typed_keys, *OF_THE_COMMAND])
        rollout = self.config["rollout"]
        if not keys.choices.sets("rollout.episodes"):  # Each round goes on from the last one's final weights.
            rollout["episodes"] = 0
        if not keys.choices.sets("rollout.final_episodes"):
            rollout["final_episodes"] = (rollout["final_episodes"] or _SCORED_EPISODES) if is_scored else 0
        self.training = keys.check(self.config)

    def after(self, number: int) -> Path:
        """Return the run that a round ends with."""
        return round_folder(self.folder, number) if number else self.source

    def scores(self, number: int) -> Path:
        """Return the folder of the results that a round ends with."""
        return self.after(number) / "rollouts" / "final" if number else self.folder / SOURCE_SCORES

    def publish(self, number: int) -> None:
        """Copy a round's bundle to where a run keeps its own. The best-scoring one's would flatter the score."""
        with staged(self.folder / "final") as copy:
            shutil.copytree(self.after(number) / "final", copy)
            remove(self.folder / "final")

    def publish_if_lost(self, number: int) -> None:
        from pfp.runs import bundle  # It needs torch.

        try:
            bundle.read(self.folder / "final")
        except PfpError:
            bundle.read(self.after(number) / "final")  # For its refusal.
            self.publish(number)


def _record_of_the_source(source: Path) -> RunRecord:
    if is_improvement(source):
        raise PfpError(f"{source} is of `pfp improve`. To go on from it, repeat its command with more rounds.")
    record = RunFolder(source).record_if_run()
    if record is None:
        raise PfpError(f"{source} must be a run of `pfp train`, whose data and settings the rounds take.")
    if not record.finished:
        raise PfpError(f"{source} has not finished. Repeat its `pfp train` command first.")
    return record


def _refuse_settled_keys(keys: TrainKeys, method: str) -> None:
    if method == "reward":
        keys.typed.refuse_unused(dict.fromkeys(_KEYS_OF_SELECTION, "method=reward chooses no best/"))
    for key in keys.choices.typed_keys:
        if is_under(key, _KEYS_OF_A_ROUND):
            raise PfpError(f"train may not set {key}, which `pfp improve` settles.")
        if method == "reward" and not is_under(key, _KEYS_FOR_A_RESIDUAL):
            raise PfpError(f"{key} has no effect, because method=reward leaves the policy frozen. See residual.*.")
    for group in keys.choices.chosen_options:
        raise PfpError(f"train may not choose {group}, since each round goes on with the source's. Set single keys.")
