"""What a copy of a run holds, be it a local folder or a bucket's, and whether another copy may replace it."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.runs import lineage
from pfp.runs.drift import changed_keys
from pfp.runs.folder import BUNDLE_FILES, RECORD_FILE, RunRecord, checkpoint_step, retired_names
from pfp.runs.remote.store import RemoteFolder, StoredObject

FINAL = ("final/", "rollouts/final/")
_LOCAL_ONLY = ("wandb",)


@dataclass(frozen=True)
class RunCopy:
    """`names` are those of its files, from its root."""

    record: RunRecord
    names: frozenset[str]

    @property
    def checkpoints(self) -> list[str]:
        return checkpoints_among(self.names)

    @property
    def checkpoint_step(self) -> int:
        """The newest checkpoint's step, or 0."""
        return max(map(step_of, self.names), default=0)

    @property
    def step(self) -> int:
        """How far it was trained. A finished run's checkpoints may have been deleted."""
        return max(self.checkpoint_step, self.record.final_step if self.record.finished else 0)

    @property
    def progress(self) -> tuple[int, int, bool, int]:
        """Of two copies, the one with more is further on."""
        return self.step, self.record.total_steps, self.record.finished, self.checkpoint_step

    @property
    def is_used(self) -> bool:
        return bool(self.step or self.record.has_checkpoint or self.has_bundle("final"))

    @property
    def has_final(self) -> bool:
        """Whether it has a `final/` of its last step. An upload of format version 5 could leave an older one."""
        return self.has_bundle("final") and self.step >= self.record.final_step

    @property
    def finished_models(self) -> dict[int, str]:
        """The folder of each model that is or was the run's final one, by its step."""
        ends = {step for duration in self.record.durations for step in duration} - {0, self.record.total_steps}
        retired = {step: retired_names(step)["final"] for step in ends}
        models = {step: folder for step, folder in retired.items() if self.has_bundle(folder)}
        return {**models, self.record.final_step: "final"} if self.has_final else models

    def has_bundle(self, folder: str) -> bool:
        return all(f"{folder}/{name}" in self.names for name in BUNDLE_FILES)

    def model_of(self, step: int) -> str | None:
        """Return the folder of its bundle of that step, if it has one."""
        folder = self.finished_models.get(step, retired_names(step)["final"])
        return folder if self.has_bundle(folder) else None

    def under(self, *folders: str) -> list[str]:
        """List the files in some folders. A bundle's weights come first, so its description shows that it is whole."""
        prefixes = tuple(f"{folder.rstrip('/')}/" for folder in folders)
        return sorted((name for name in self.names if name.startswith(prefixes)), reverse=True)

    def without(self, name: str) -> "RunCopy":
        return replace(self, names=self.names - {name})

    def __str__(self) -> str:
        state = "finished at step" if self.record.finished else "at step"
        totals = ", then ".join(str(total) for _, total in self.record.durations)
        return f"{state} {self.step}, with a length of {totals}"


def step_of(name: str) -> int:
    """Return a checkpoint's step, and 0 for any other name."""
    return checkpoint_step(name) or 0


def checkpoints_among(names: Iterable[str]) -> list[str]:
    """Pick out the names of checkpoints, oldest first."""
    return sorted((name for name in names if checkpoint_step(name) is not None), key=step_of)


def mirrored_files(folder: Path) -> frozenset[str]:
    """Name the files in a run's folder that belong in its remote copy."""
    names = set()
    for path in folder.rglob("*"):
        parts = path.relative_to(folder).parts
        is_local = any(part.startswith(".") for part in parts) or parts[0] in _LOCAL_ONLY or path.suffix == ".damaged"
        if path.is_file() and not (is_local or path.is_symlink()):
            names.add("/".join(parts))
    return frozenset(names)


def read_remote(remote: RemoteFolder, objects: dict[str, StoredObject]) -> RunCopy | None:
    """Return the run among these `objects`, or None if there are none."""
    if not objects:
        return None
    stored = remote.read(RECORD_FILE) if RECORD_FILE in objects else None
    if stored is None:
        raise PfpError(f"{remote.address} holds files, but no run.json, so it is no pfp run. Use another name.")
    source = f"{remote.address}/{RECORD_FILE}"
    try:
        content = dict(json.loads(stored[0]))
    except (ValueError, TypeError) as error:
        raise PfpError(f"Cannot read {source}: {error}") from error
    return RunCopy(RunRecord.from_json(content, Path(source)), frozenset(objects))


def would_lose_work(behind: RunCopy, ahead: RunCopy, is_same_model: Callable[[int], bool]) -> bool:
    """Tell whether `behind` holds something that `ahead` cannot stand in for.

    It can for steps that both took with the same settings and length, as after a kill: those differ only by rounding.

    Args:
        is_same_model: Compares the bundles of a step that both have.
    """
    shared = lineage.last_shared_step(behind.record.lineage, ahead.record.lineage)
    if behind.step > shared:
        schedules = [[pair for pair in copy.record.durations if pair[0] < behind.step] for copy in (behind, ahead)]
        if schedules[0] != schedules[1] or changed_keys(behind.record.config, ahead.record.config):
            return True
    for step in behind.finished_models:
        if ahead.model_of(step) is None:
            if step > shared:
                return True
        elif (step > shared or not lineage.is_known(behind.record.lineage, step)) and not is_same_model(step):
            return True
    return False
