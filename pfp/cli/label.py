"""`pfp label`."""

from dataclasses import dataclass
from pathlib import Path

import pfp
from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.config_keys import typed_list
from pfp.core.errors import PfpError
from pfp.core.processes import import_and_freeze
from pfp.data.settings import DatasetSettings
from pfp.runs.model_choice import ModelChoice


@dataclass
class LabelSettings(ModelChoice):
    device: str
    trust_model: bool
    data_path: str
    out: str
    dataset: DatasetSettings


def main() -> None:
    run_command("label", _label)


def _label(composed: Composed) -> None:
    # Only now, so that a mistyped key is answered at once.
    from pfp.data.infer_spec import possible_actions
    from pfp.data.sampling.split import open_source
    from pfp.data.typed_marks import require_columns_used, typed_marks
    from pfp.data.writing.copying import copy_episodes, require_writable_format

    settings = composed.settings(LabelSettings)
    path = Path(settings.data_path).expanduser()
    out = Path(settings.out).expanduser()
    require_writable_format(out)
    if out.exists():
        raise PfpError(f"out={out} exists already, and nothing is overwritten.")
    model_path = settings.source()
    source = open_source(path, settings.dataset)
    require_columns_used([source.train], typed_marks(settings.dataset.columns), trained={})
    if source.valid is not None:
        raise PfpError(
            f"{path} holds training and validation episodes apart. Label each folder by itself, as with "
            f"data_path={source.train.path}."
        )
    if recorded := possible_actions(source.train):
        raise PfpError(
            f"{path} has actions already, in {recorded[0]!r}. To copy it without, run `pfp convert` with "
            f"{typed_list('keep', (name for name in source.train.columns if name not in recorded))}."
        )

    import_and_freeze("pfp.evaluation.labelling")  # Only now, so that a mistake does not wait for torch.
    from pfp.evaluation.labelling import LabelledEpisodes, require_inverse_dynamics, require_useful_inverse_dynamics
    from pfp.runs.bundle import locate

    model = pfp.load(model_path, settings.device, which=settings.which, settings=settings.model)
    require_inverse_dynamics(model)
    if not settings.trust_model:
        require_useful_inverse_dynamics(model, locate(model_path, settings.which))
    labelled = LabelledEpisodes(source.train, model, settings.dataset.control_hz, settings.dataset.cache)
    copy_episodes(labelled, out, keep=None, is_remade=False)
