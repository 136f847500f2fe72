"""The rounds of `method=corrections`. Each fine-tunes the last policy on the source's data and the corrections."""

import json
import logging
import shlex
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path

from pfp.core import registry
from pfp.core.config_keys import TypedKeys
from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.data.formats.hub import HubAddress
from pfp.data.mapping import renamings_in
from pfp.improving.record import Played
from pfp.improving.runs import Runs
from pfp.models.model import Model
from pfp.runs.folder import RunFolder
from pfp.tasks.loading import needed_keys
from pfp.training import run as training
from pfp.training.config.continuation import Config
from pfp.training.initialization.inherited_settings import with_source_settings

log = logging.getLogger(__name__)

# These would apply to the corrections too, which lack what they name, or would be cut short by them.
_KEYS_OF_THE_SOURCES_DATA = ("weights", "sample_weight", "max_episodes", "group_by", "filter_key", "valid_filter_key")


class Corrections:
    """`play` takes a policy's run, a first seed and a path, at which it leaves a round's whole dataset."""

    def __init__(self, runs: Runs, source: Model, play: Callable[[Path, int, Path], None]) -> None:
        if not source.declaration.imitates:
            raise PfpError("Corrections are for a policy that imitates its data, and this model does not.")
        for name in runs.config["algorithms"].keys() - runs.keys.composed["algorithms"].keys():
            raise PfpError(
                f"The source was trained with algorithms.{name}. Name that again in train, or go on without it: "
                f"{_with_train_keys(runs, 'algorithms={}')}"
            )
        _refuse_keys_of_the_sources_data(runs, source.spec)
        self._runs = runs
        self._play = play

    def rehearse(self, number: int) -> None:
        for path in self._runs.training.paths:
            if not (HubAddress.parse(path) or path.exists()):
                raise PfpError(
                    f"The source's data is not at {path.absolute()}. Work in the folder where it was trained, or name "
                    f"its place: {_with_train_keys(self._runs, 'data_path=PATH')}"
                )
        for path in self._datasets(number - 1):
            if not path.exists():
                raise PfpError(
                    f"{path} is missing, and every round trains on it. Restore it, or choose a new out_name."
                )
        if not self._runs.after(number).exists():
            log.info("Checking that round %d can be trained, before it is played.", number)
            config = self._config(number, self._datasets(number - 1))
            self._train(config | {"prepare_only": True}, self._runs.keys.typed)

    def complete_round(self, number: int, first_seed: int) -> Played:
        datasets = self._datasets(number)
        if not self._runs.after(number).exists():  # Once it trains, its data is settled.
            self._play(self._runs.after(number - 1), first_seed, datasets[-1])
        config = self._config(number, datasets)
        _note_load_path(RunFolder(self._runs.after(number)), config["load_path"])
        self._train(config)
        return Played.at(datasets[-1])

    def _datasets(self, rounds: int) -> list[Path]:
        return [self._runs.after(number).with_suffix(".zarr") for number in range(1, rounds + 1)]

    def _train(self, config: Config, typed: TypedKeys | None = None) -> None:
        training.train(self._runs.keys.check(config), typed=typed, extras=self._runs.keys.extras(config))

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


def _refuse_keys_of_the_sources_data(runs: Runs, spec: Spec) -> None:
    dataset = runs.config["dataset"]
    if keys := [f"dataset.{key}" for key in _KEYS_OF_THE_SOURCES_DATA if dataset[key] is not None]:
        raise PfpError(
            f"{' and '.join(keys)} would apply to the corrections too. Choose any episodes with dataset.episodes in "
            f"train, and pass {_with_train_keys(runs, *(f'{key}=null' for key in keys))}"
        )
    joined_or_sliced = dataset["columns"].keys() - renamings_in(dataset["columns"]).keys()
    resets = {"dataset.flip_images": "null"} if dataset["flip_images"] else {}
    if not joined_or_sliced.isdisjoint([*spec.raw_keys, spec.action_key]):
        resets["dataset.columns"] = "{}"
    if resets:
        changes = ["data_path=COPY", *(f"{key}={value}" for key, value in resets.items())]
        raise PfpError(
            f"{' and '.join(resets)} would apply to the corrections too. Copy the source's data with `pfp convert` "
            f"and the same setting, and pass {_with_train_keys(runs, *changes)}"
        )


def _with_train_keys(runs: Runs, *changes: str) -> str:
    """Word the user's `train` with these changes, for a shell."""
    changed_keys = [change.partition("=")[0] for change in changes]
    kept = [word for word in runs.train_words if word.partition("=")[0].lstrip("+") not in changed_keys]
    return shlex.quote("train=" + json.dumps([*kept, *changes], separators=(",", ":"), ensure_ascii=False))


def _note_load_path(folder: RunFolder, load_path: str) -> None:
    """A begun round would take another path to the same policy, as after a move of ckpt_dir, for another experiment."""
    record = folder.record_if_run()
    if record and record.config["load_path"] != load_path:
        record.config["load_path"] = load_path
        folder.write_record(record)


def _for_each_dataset(choice: object, datasets: int) -> list:
    is_for_each = isinstance(choice, list) and any(entry is None or isinstance(entry, list) for entry in choice)
    return choice if isinstance(choice, list) and is_for_each else [choice] * datasets
