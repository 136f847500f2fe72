"""`pfp.train` and its like: they compose a config, then call the library, as the commands do."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from pfp.cli.config.compose import Composed, compose
from pfp.cli.config.objects import build_extras, names_a_class
from pfp.cli.config.sources import options_of
from pfp.cli.config.typed import literal_config, plain_config, typed_settings
from pfp.core import registry
from pfp.core.caller import callers_state
from pfp.core.config_keys import is_under
from pfp.core.errors import OtherTask, PfpError, require_choice
from pfp.evaluation import run as evaluation
from pfp.runs.folder import RunFolder
from pfp.runs.naming import run_path
from pfp.training import run as training
from pfp.training.cluster.remote_copy import with_remote_copy
from pfp.training.config.continuation import Config, continued_config
from pfp.training.config.settings import TrainSettings
from pfp.training.engine.extras import Extras, named_by_class
from pfp.training.initialization.inherited_settings import with_model_presets, with_source_settings

log = logging.getLogger(__name__)


def train(
    overrides: Sequence[str] = (),
    callbacks: Sequence[Any] = (),
    algorithms: Sequence[Any] = (),
    loggers: Sequence[Any] = (),
) -> Path:
    """Begin, continue or extend a run, as `pfp train` does with these overrides, and return its folder.

    The Composer objects are used beside any that the overrides name. It raises `PfpError` for a mistake, and
    `Interrupted` once it has saved after Ctrl-C or SIGTERM.
    """
    for name, objects in {"callbacks": callbacks, "algorithms": algorithms, "loggers": loggers}.items():
        if not isinstance(objects, list | tuple):
            raise PfpError(f"{name} must be a list, but is {objects!r:.200}.")
    passed = Extras(named_by_class(callbacks), named_by_class(algorithms), named_by_class(loggers))
    with callers_state():
        return train_composed(compose("train", overrides), passed=passed).path


def evaluate(run: str | os.PathLike[str], overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Score a run folder, bundle or checkpoint, as `pfp eval` does, and return what its `results.json` holds."""
    with callers_state():
        return evaluate_composed(compose("eval", overrides), checkpoint=os.fspath(run))


def trial(robot: Any, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Compare policies on an object with LeRobot's Robot interface, as `pfp trial` does, and return the result."""
    from pfp.deploy.trial.run import run_trial
    from pfp.deploy.trial.settings import TrialSettings

    with callers_state():
        composed = compose("trial", overrides)
        return run_trial(composed.settings(TrialSettings), composed.typed, robot)


def improve(overrides: Sequence[str], robot: Any = None) -> dict[str, Any]:
    """Begin, continue or extend rounds of improvement, as `pfp improve` does, and return what `improve.json` holds.

    `robot` is an object with LeRobot's Robot interface, in place of `robot=`.
    """
    with callers_state():
        return improve_composed(compose("improve", overrides), robot)


def improve_composed(composed: Composed, robot: Any = None) -> dict[str, Any]:
    from pfp.improving import rounds
    from pfp.improving.runs import TrainKeys
    from pfp.improving.settings import ImproveSettings

    settings = composed.settings(ImproveSettings)
    # Hydra knows neither the source's task, whose keys are marked as new, nor its model, whose keys a load_path opens.
    words = [f"++{word}" if word.startswith("task.") else word for word in settings.train]
    changes = compose("train", ["load_path=source", *words], composed.choices.config_dir)
    config = plain_config(changes.config) | {"plugins": settings.plugins}
    choices = replace(changes.choices, typed_keys=changes.choices.typed_keys[1:])

    def extras(run_config: Config) -> Extras:
        _refuse_stored_objects(run_config, config)
        return build_extras(run_config)

    keys = TrainKeys(config, choices, changes.typed, _checked_settings, extras)
    return rounds.improve(settings, composed.typed, keys, robot)


def train_composed(
    composed: Composed,
    run_name: str | None = None,
    on_named: Callable[[str], None] = lambda name: None,
    passed: Extras | None = None,
) -> RunFolder:
    """`run_name` replaces the config's. If neither names the run, `on_named` is told the name that is made up."""
    try:
        return _train(composed, run_name, on_named, passed)
    except OtherTask as mismatch:
        choices = composed.choices
        user_keys = [*choices.chosen_options, *choices.typed_keys, *chain(*choices.file_keys.values())]
        if any(is_under(key, ("task", "experiment")) for key in user_keys) or mismatch.task not in registry.names(
            "task"
        ):
            raise
        log.info("No task is named, and the data does not fit the default one. So task=%s.", mismatch.task)
        if mismatch.advice:
            log.warning("%s", mismatch.advice)
        with_its_task = compose("train", [*choices.overrides, f"task={mismatch.task}"], choices.config_dir)
    return _train(with_its_task, run_name, on_named, passed)


def _train(
    composed: Composed, run_name: str | None, on_named: Callable[[str], None], passed: Extras | None
) -> RunFolder:
    config = plain_config(composed.config)
    config["run_name"] = run_name or config["run_name"]
    folder = None
    if config["run_name"] is not None:
        folder = RunFolder(run_path(str(config["ckpt_dir"]), str(config["run_name"])))
    extras = _with_passed_objects(build_extras(config), passed or Extras(), config)

    with with_remote_copy(extras, config, folder) as extras:
        settings = _settings_of_the_run(config, composed, folder)
        return training.train(settings, composed.choices, composed.typed, on_named, extras)


def _with_passed_objects(built: Extras, passed: Extras, config: Config) -> Extras:
    """Join them to those of the config. Algorithms define the experiment, so their classes are entered in `config`."""
    for key in built.by_key.keys() & passed.by_key.keys():
        raise PfpError(f"{key} is also the name of an object that was passed in Python. Give it another.")
    if passed.algorithms:
        config["algorithms"] = {**config["algorithms"], "passed_to_pfp_train": list(passed.algorithms)}
    return replace(
        built,
        callbacks={**built.callbacks, **passed.callbacks},
        algorithms={**built.algorithms, **passed.algorithms},
        loggers={**built.loggers, **passed.loggers},
    )


def _settings_of_the_run(config: Config, composed: Composed, folder: RunFolder | None) -> TrainSettings:
    """Lay the command's config over the one that the run has stored, or over that of the model which it fine-tunes."""
    run_config = continued_config(config, composed.choices, folder)
    if run_config is config:
        if config["load_path"]:
            run_config = with_source_settings(config, composed.choices)
        run_config = with_model_presets(run_config, composed.choices)
    _refuse_stored_objects(run_config, config)

    settings = _checked_settings(run_config)
    for planner in settings.grid.planner:
        require_choice("One of grid.planner", planner, options_of("planner", composed.folders))
    return settings


def _refuse_stored_objects(run_config: Config, typed_config: Config) -> None:
    for name, value in run_config["trainer"].items():
        if names_a_class(value) and value != typed_config["trainer"].get(name):
            raise PfpError(f"The run was started with an object as trainer.{name}. Pass that again.")


def _checked_settings(config: Config) -> TrainSettings:
    settings = typed_settings(literal_config(config), TrainSettings)
    for group in ("model", "backbone", "denoiser"):
        for inner_group, component in registry.components_in(group, config[group]):
            registry.check_limits_early(inner_group, component)
    return settings


def evaluate_composed(composed: Composed, checkpoint: str | None = None) -> dict[str, Any]:
    """`checkpoint` replaces the config's."""
    settings = composed.settings(evaluation.EvalSettings)
    settings.checkpoint = checkpoint or settings.checkpoint
    return evaluation.evaluate(settings, composed.typed)
