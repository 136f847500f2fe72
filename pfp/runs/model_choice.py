"""The keys with which a command names a trained model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError, suggest
from pfp.runs.naming import check_run_name
from pfp.runs.remote.fetch import is_address, local_copy


@dataclass
class ModelChoice:
    plugins: list[str]
    run_name: str | None
    ckpt_dir: str
    remote_dir: str | None
    which: str
    checkpoint: str | None
    model: dict[str, Any]

    @property
    def is_remote(self) -> bool:
        return bool(self.remote_dir) or is_address(self.checkpoint or "")

    def source(self) -> Path:
        """Return the run folder, bundle or checkpoint that the keys name. One that is remote is fetched first."""
        if (self.run_name is None) == (self.checkpoint is None):
            raise PfpError("Name the model with one of run_name= and checkpoint=.")
        if self.run_name is None:
            if self.remote_dir:
                raise PfpError("remote_dir has no effect, because checkpoint= names the model. It may be an address.")
            return self._checkpoint_path()

        check_run_name(self.run_name)
        if self.remote_dir:
            return local_copy(f"{self.remote_dir.rstrip('/')}/{self.run_name}", self.which)
        return existing_run(self.ckpt_dir, self.run_name)

    def _checkpoint_path(self) -> Path:
        path = local_copy(str(self.checkpoint), self.which)
        if self.which == "best" and (path.is_file() or (path / "model.json").exists()) and path.name != "best":
            raise PfpError(f"which=best has no effect, because checkpoint={path} is one model, and not a run folder.")
        return path


def existing_run(ckpt_dir: str, run_name: str) -> Path:
    root = Path(ckpt_dir).expanduser()
    if not (root / run_name).is_dir():
        runs = [record.parent.name for record in root.glob("*/run.json")]
        raise PfpError(f"There is no run {run_name!r} in {root.absolute()}. {suggest(run_name, runs)}")
    return root / run_name
