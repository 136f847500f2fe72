"""`pfp inspect`."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pfp
from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.cli.config.text import quoted
from pfp.cli.config.typed import literal_config, typed_settings
from pfp.core.config_keys import TypedKeys, is_under
from pfp.core.errors import PfpError
from pfp.core.processes import import_and_freeze
from pfp.data.formats.hub import HubAddress
from pfp.data.settings import DataSettings
from pfp.diagnostics.causes.retraining import overrides_today, train_command, with_changes, without_keys
from pfp.diagnostics.page.settings import PageSettings, holds_a_page
from pfp.runs.folder import RunFolder, RunRecord
from pfp.runs.model_choice import ModelChoice

if TYPE_CHECKING:
    from pfp.models.policy import Policy

_MODEL_KEYS = ("run_name", "checkpoint", "ckpt_dir", "remote_dir", "which", "model", "device")
_KEYS_OF_ONE_DATASET = ("episodes", "exclude_episodes", "weights")  # A run's mean nothing for other data.


@dataclass
class InspectSettings(DataSettings, ModelChoice):
    out: str | None
    page: PageSettings
    device: str


def main() -> None:
    run_command("inspect", _inspect)


def _inspect(composed: Composed) -> None:
    settings = composed.settings(InspectSettings)
    typed = composed.typed
    has_model = settings.run_name is not None or settings.checkpoint is not None
    if not settings.page.enabled:
        typed.refuse_unused(dict.fromkeys(("page", *_MODEL_KEYS), "page.enabled=false writes no page"))
    if not has_model:
        unused = ("page.predicted_episodes", *_MODEL_KEYS)
        typed.refuse_unused(dict.fromkeys(unused, "neither run_name nor checkpoint names a policy"))
    out = Path(settings.out).expanduser() if settings.out else None
    if out is not None and (out.is_file() or any(out.glob("*.png")) or (settings.page.enabled and holds_a_page(out))):
        raise PfpError(
            f"out={out} already holds pictures or a page, or is a file, and nothing is overwritten. Name another."
        )
    source = settings.source() if has_model else None
    record = _record_with_command(source) if source else None
    if record:
        settings = _with_defaults_of(record, settings, typed)
    elif source and not (settings.paths or settings.task):
        raise PfpError(f"{source} does not record the command that trained it, and so not its data. Pass data_path=.")

    # Only now, so that a mistyped key is answered at once.
    from pfp.diagnostics.dataset_report import report_dataset
    from pfp.diagnostics.page.writing import PageRequest
    from pfp.tasks.loading import TaskData
    from pfp.tasks.unused_settings import unused_in_settings

    typed.refuse_unused(unused_in_settings(settings))
    model = _load_policy(source, settings) if source else None
    command = _train_command(composed, settings, record)
    reads_instructions = bool(record and model and (model.spec.language or model.declaration.reads_text))
    request = PageRequest(settings.page, command, model, settings.run_name or settings.checkpoint, reads_instructions)
    report_dataset(TaskData.open(settings), out, typed, request)


def _record_with_command(source: Path) -> RunRecord | None:
    """A bundle has no record, and one of the first release lacks the overrides that the page's command repeats."""
    record = RunFolder(source).record_if_run()
    return record if record and record.choices else None


def _load_policy(source: Path, settings: InspectSettings) -> "Policy":
    import_and_freeze("pfp.diagnostics.page.chunks")
    model = pfp.load(source, settings.device, which=settings.which, settings=settings.model)
    if model.declaration.plans or not model.spec.has_actions:
        raise PfpError(f"The page draws a policy's actions, and {source} predicts none. Name only the data.")
    return model


def _with_defaults_of(record: RunRecord, settings: InspectSettings, typed: TypedKeys) -> InspectSettings:
    """Take from a run each data key that was not typed."""
    names = [field.name for field in fields(DataSettings)]
    trained = typed_settings(literal_config({name: record.config[name] for name in names}), DataSettings)

    def untyped(section: Any, prefix: str) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(section).items()
            if not any(is_under(key, [prefix + name]) for key in typed.values)
        }

    of_dataset = untyped(trained.dataset, "dataset.")
    of_dataset["columns"] = trained.dataset.columns | settings.dataset.columns
    if _is_other_data(record, settings):
        of_dataset = {name: value for name, value in of_dataset.items() if name not in _KEYS_OF_ONE_DATASET}
    inherited: dict[str, Any] = {
        **untyped(trained, ""),
        "dataset": replace(settings.dataset, **of_dataset),
        "goal": replace(settings.goal, **untyped(trained.goal, "goal.")),
        "plugins": settings.plugins,
    }
    return replace(settings, **inherited)


def _is_other_data(record: RunRecord, settings: InspectSettings) -> bool:
    trained = [Path(place).resolve() for place in _places(record.config["data_path"])]
    named = [Path(place).resolve() for place in _places(settings.data_path)]
    return bool(named) and named != trained


def _places(data_path: Any) -> list[str]:
    """Write each dataset's path so that it holds in any working folder."""
    given = [str(path) for path in (data_path if isinstance(data_path, list) else [data_path]) if path is not None]
    return [path if HubAddress.parse(path) else str(Path(path).expanduser().absolute()) for path in given]


def _train_command(composed: Composed, settings: InspectSettings, record: RunRecord | None) -> str:
    """Word the line that trains on this data, as any run did. The page adds `dataset.exclude_episodes`."""
    overrides = without_keys(composed.choices.overrides, ("out", "page", *_MODEL_KEYS))
    config_dir = composed.choices.config_dir
    dropped = ["dataset.exclude_episodes"]
    if record and record.choices:
        began_with = overrides_today(record, ())
        if _is_other_data(record, settings):
            began_with = without_keys(began_with, [f"dataset.{name}" for name in _KEYS_OF_ONE_DATASET])
        overrides = with_changes(began_with, overrides)
        config_dir = config_dir or record.choices.get("config_dir")
        dropped += ["run_name", "wandb.id"]  # Those would continue the run.
    if places := _places(settings.data_path):
        data_path = places[0] if len(places) == 1 else f"[{','.join(map(quoted, places))}]"
        overrides = [f"data_path={data_path}", *without_keys(overrides, ["data_path"])]
    # pfp has marked the keys that name a column as new, and will again.
    overrides = [word.removeprefix("++") if word.startswith("++dataset.") else word for word in overrides]
    return train_command(without_keys(overrides, dropped), config_dir)
