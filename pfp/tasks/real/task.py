"""The task for demonstrations from a real robot, or from any source that pfp cannot simulate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pfp.core.errors import PfpError, require_choice
from pfp.core.registry import build
from pfp.data.aliases import AliasedEpisodes
from pfp.data.columns import list_columns
from pfp.data.episodes import Episodes
from pfp.data.settings import DatasetSettings
from pfp.tasks.base import SimulatedTask, Task
from pfp.tasks.releases import RELEASES


@dataclass(frozen=True)
class RealTask(Task):
    """The user's `data_path`. A model is judged by its validation error, since there are no rollouts.

    Attributes:
        release: Which of `RELEASES` the data is, if any. It is then read, and observed, as in its paper.
    """

    release: str | None = None

    name = "real"

    def __post_init__(self) -> None:
        if self.release is not None:
            require_choice("task.release", self.release, RELEASES)

    def config(self) -> dict[str, Any]:
        return super().config() if self.release else {"name": self.name}

    def _nearest_task(self) -> SimulatedTask | None:
        name = RELEASES[self.release].task if self.release else None
        return build("task", {"name": name}, plugins=()) if name else None

    def _own_task(self) -> SimulatedTask | None:
        """Build the task that the release was recorded in, if pfp has it."""
        return self._nearest_task() if self.release and RELEASES[self.release].is_simulated else None

    def adapt(self, episodes: Episodes) -> Episodes:
        if task := self._own_task():
            return task.fitted_to(episodes).adapt(episodes)
        aliases = RELEASES[self.release].aliases if self.release else {}
        lacking = {name: alias for name, alias in aliases.items() if name == alias.column or not episodes.has(name)}
        usable = {name: alias for name, alias in lacking.items() if episodes.has(alias.column)}
        return AliasedEpisodes(episodes, usable) if usable else episodes

    def obs_keys(self, episodes: Episodes, obs_mode: str | None) -> Sequence[str]:
        task = self._own_task()
        observed = task.keys_of_mode("rgb") if task else RELEASES[self.release].observed if self.release else ()
        if observed and obs_mode in (None, "rgb") and all(map(episodes.has, observed)):
            return observed
        inferred = super().obs_keys(episodes, obs_mode)
        if self.release and RELEASES[self.release].hides_state and obs_mode in (None, "rgb") and "state" in inferred:
            raise PfpError(
                f"{episodes.path} is {RELEASES[self.release].title}, whose paper observes {', '.join(observed)}, but "
                f"it has only {list_columns(episodes)}. Restore its frames, or name other columns with obs_keys. "
                "obs_mode=state observes the objects' true states."
            )
        return inferred

    def complete_dataset_settings(self, settings: DatasetSettings, obs_keys: Sequence[str]) -> DatasetSettings:
        task = self._nearest_task()
        return replace(settings, action_layout=settings.action_layout or list(task.action_layout)) if task else settings
