"""The rounds of `method=corrections`. Each fine-tunes the last policy on the source's data and the corrections."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path

from pfp.core import registry
from pfp.core.errors import PfpError
from pfp.improving.record import Played
from pfp.improving.runs import Runs
from pfp.models.model import Model
from pfp.tasks.loading import needed_keys
from pfp.training import run as training
from pfp.training.continuation import Config
from pfp.training.fine_tuning import with_source_settings

# These would apply to the corrections too, which lack what they name, or would be cut short by them.
_KEYS_OF_THE_SOURCES_DATA = ("weights", "sample_weight", "max_episodes", "group_by", "filter_key", "valid_filter_key")


class Corrections:
    """`play` takes a policy's run, a first seed and a path, at which it leaves a round's whole dataset."""

    def __init__(self, runs: Runs, source: Model, play: Callable[[Path, int, Path], None]) -> None:
        if not source.declaration.imitates:
            raise PfpError("Corrections are for a policy that imitates its data, and this model does not.")
        for name in runs.config["algorithms"].keys() - runs.keys.composed["algorithms"].keys():
            raise PfpError(f"The source was trained with algorithms.{name}. Name that again in train.")
        for key in _KEYS_OF_THE_SOURCES_DATA:
            if runs.config["dataset"][key] is not None:
                raise PfpError(
                    f"""The source's dataset.{key} would apply to the corrections too. Pass 'train=["dataset.{key}"""
                    """=null"]', and choose any episodes there with dataset.episodes."""
                )
        self._runs = runs
        self._play = play

    def rehearse(self) -> None:
        self._train(self._config(1, corrections=[]) | {"prepare_only": True})

    def complete_round(self, number: int, first_seed: int) -> Played:
        datasets = [self._runs.folder / f"round-{each}.zarr" for each in range(1, number + 1)]
        if not self._runs.after(number).exists():  # Once it trains, its data is settled.
            self._play(self._runs.after(number - 1), first_seed, datasets[-1])
        self._train(self._config(number, datasets))
        return Played.at(datasets[-1])

    def _train(self, config: Config) -> None:
        training.train(self._runs.keys.check(config), extras=self._runs.keys.extras(config))

    def _config(self, number: int, corrections: Sequence[Path]) -> Config:
        runs = self._runs
        place = {"run_name": runs.after(number).name, "ckpt_dir": str(runs.folder)}
        origin = {"load_path": str(runs.after(number - 1)), "resume_from": None, "reinitialize": None}
        objects = {"algorithms": runs.keys.composed["algorithms"]}
        config = with_source_settings(deepcopy(runs.config) | place | origin | objects, runs.keys.choices)

        task = registry.build("task", runs.training.task)
        demonstrations = runs.training.paths or task.data_paths(needed_keys(task, runs.training))
        config["data_path"] = [str(path) for path in [*demonstrations, *corrections]]
        dataset = config["dataset"]
        if not (runs.training.paths or task.provided_data()):  # As for the task's own data, which is now named.
            dataset["trim_idle"] = bool(dataset["trim_idle"])
        for key in ("episodes", "exclude_episodes"):
            if dataset[key] is not None:
                dataset[key] = [*_for_each_dataset(dataset[key], len(demonstrations)), *[None] * len(corrections)]
        return config


def _for_each_dataset(choice: object, datasets: int) -> list:
    is_for_each = isinstance(choice, list) and any(entry is None or isinstance(entry, list) for entry in choice)
    return choice if isinstance(choice, list) and is_for_each else [choice] * datasets
