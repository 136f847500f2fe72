"""Finding the words of `reinitialize` with which a refused fine-tuning would start.

A new part changes what is inherited, and so what else differs. So the words are tried before they are advised.
"""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import combinations

from pfp.core.config_keys import TypedKeys, is_under
from pfp.core.description import Description
from pfp.core.errors import OtherTask, PfpError
from pfp.core.spec import Spec
from pfp.models.declaration import declaration_of
from pfp.models.model import Model
from pfp.runs.loading import read_description
from pfp.training.config.settings import TrainSettings
from pfp.training.initialization.compatibility import differences
from pfp.training.initialization.inherited_settings import keys_that_follow_the_data, why_no_parts
from pfp.training.initialization.model import build_model
from pfp.training.job import TrainingJob, load_job


def advice_on_parts(
    model: Model, settings: TrainSettings, typed: TypedKeys, loaded: Description, keys: Collection[str]
) -> list[str]:
    """Say what to reinitialize, where these `keys` differ from the `loaded` model's, or why that cannot help."""
    parts = model.declaration.parts
    if "model.name" in keys:
        return []
    if not parts:
        return [why_no_parts(loaded["model"]["name"], model.declaration)]
    fixed = [key for key in keys if not any(is_under(key, part.frees) for part in parts.values())]
    if fixed:
        return [f"No part that reinitialize may name ({', '.join(parts)}) lets {' or '.join(fixed)} differ."]

    needed = set(settings.reinitialize or ())
    for key in keys:
        freeing = [name for name, part in parts.items() if is_under(key, part.frees)]
        needed.update(freeing if len(freeing) == 1 else ())
    return [f"To train those parts anew, {_advice(settings, typed, loaded, needed)}"]


def refuse_with_advice(error: PfpError, settings: TrainSettings, typed: TypedKeys) -> None:
    """Raise `error` with advice, if the data was refused only for what the run inherited from `load_path`."""
    try:
        loaded, _ = read_description(str(settings.load_path))
        parts = declaration_of(settings.model).parts
    except PfpError:
        return
    named = settings.reinitialize or []
    freed = _with_new_parts(settings, typed, list(parts))
    if not set(named) < set(parts) or freed == _with_new_parts(settings, typed, named):
        return
    try:
        with _quietly():
            load_job(freed, typed=typed)
    except PfpError as other_error:
        fits_another_task = isinstance(error, OtherTask) and isinstance(other_error, OtherTask)
        if fits_another_task or str(other_error) == str(error):
            return
    advice = _advice(settings, typed, loaded, named)
    cause = "The run takes what is observed, and the layouts, from the model at load_path."
    raise PfpError(f"{error}\n{cause} For another robot, {advice}") from error


def _advice(settings: TrainSettings, typed: TypedKeys, loaded: Description, needed: Collection[str]) -> str:
    """Name the fewest parts, with those that are `needed`, that start the run. If none do, say what else it takes."""
    parts = declaration_of(settings.model).parts
    others = [name for name in parts if name not in needed and not parts[name].source_setting]
    for count in range(len(others) + 1):
        for further in combinations(others, count):
            names = [name for name in parts if name in needed or name in further]
            trial = _with_new_parts(settings, typed, names)
            words = f"reinitialize=[{','.join(names)}]"
            try:
                with _quietly():
                    job = load_job(trial, typed=typed)
                    if _has_lost_its_sensors(job, loaded):
                        job = load_job(replace(trial, backbone={"name": "state"}), typed=typed)
                        words += " backbone=state"
                    found = differences(build_model(job), loaded, names, settings.dataset.mix_by_position)
                obstacle = "\n".join(difference.line for difference in found)
            except PfpError as error:
                obstacle = str(error)
            if not obstacle:
                return f"pass {words}."
    return f"pass {words}. This will then remain:\n{obstacle}"


def _has_lost_its_sensors(job: TrainingJob, loaded: Description) -> bool:
    """Tell whether the inherited backbone would have nothing to read."""
    if job.spec.sensors or job.declaration.encodes_frames or "backbone" in job.typed:
        return False
    return bool(Spec.from_json(loaded["spec"]).sensors)


def _with_new_parts(settings: TrainSettings, typed: TypedKeys, names: Sequence[str]) -> TrainSettings:
    """Take back what the run inherited, and would not have if `reinitialize` had named these parts."""
    freed = deepcopy(settings)
    sections = {"": vars(freed), "dataset": vars(freed.dataset), "model": freed.model}
    for key in keys_that_follow_the_data(declaration_of(settings.model), names):
        section, _, name = key.rpartition(".")
        values = sections[section]
        if name in values and not any(is_under(typed_key, [key]) for typed_key in typed.values):
            values[name] = {} if key.startswith("dataset.") and isinstance(values[name], dict) else None
    return freed


@contextmanager
def _quietly() -> Iterator[None]:
    """The log of a trial would read as that of the run."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
