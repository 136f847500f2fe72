"""From a command's settings to a task's demonstrations, the same way for training, inspecting and checking."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from pfp.data.columns import kind_of
from pfp.data.diagnosis import diagnose
from pfp.data.inference import infer_spec
from pfp.data.rigid_motion import rigid_motion
from pfp.data.settings import DataSettings
from pfp.data.split import Source, Split, open_source, split_sources
from pfp.errors import PfpError
from pfp.registry import build, names
from pfp.spec import Goal, Spec
from pfp.tasks.base import SimulatedTask, Task


@dataclass
class TaskData:
    settings: DataSettings
    task: Task
    sources: Sequence[Source]

    @classmethod
    def open(cls, settings: DataSettings) -> "TaskData":
        """Where the settings name no task, it is the one that the dataset was collected in, or else `real`."""
        task: Task = build("task", settings.task or {"name": "real"})
        keys = list(settings.obs_keys or ())
        if isinstance(task, SimulatedTask) and not keys:
            keys += task.preset(settings.obs_mode)  # Refuses a wrong mode before any data is fetched.
        keys += ["pcd_color"] * settings.dataset.use_pc_color
        sources = [open_source(path, settings.dataset) for path in settings.paths or [task.data_path(keys)]]
        if not settings.task and (name := sources[0].train.metadata.get("task")) in names("task"):
            task = build("task", {"name": name, **sources[0].train.metadata.get("task_identity", {})})
        fitted = [task.fitted_to(source.train) for source in sources]
        if other := next((own for own in fitted if own != fitted[0]), None):
            differing = [key for key, value in other.config().items() if value != fitted[0].config()[key]]
            raise PfpError(f"The datasets were recorded with different task.{differing[0]}. Set it, or use task=real.")
        task = fitted[0]
        return cls(
            settings,
            task,
            [Source(task.adapt(own.train), task.adapt(own.valid) if own.valid else None) for own in sources],
        )

    def infer_spec(self) -> Spec:
        """From the first dataset. The others must fit it."""
        settings, first = self.settings, self.sources[0].train
        obs_keys = settings.obs_keys or self.task.obs_keys(first, settings.obs_mode)
        if not settings.proprioception:
            obs_keys = [key for key in obs_keys if kind_of(first.require(key)) != "vector"]
            if not obs_keys:
                raise PfpError("proprioception=false leaves nothing to observe. Set obs_mode=rgb or obs_mode=pcd.")
        for source in self.sources:
            self.task.check_data(source.train, obs_keys)
        rates = {rate for source in self.sources if (rate := source.train.metadata.get("control_hz"))}
        if len(rates) > 1 and settings.dataset.control_hz is None:
            raise PfpError(
                f"The datasets were recorded at {sorted(rates)} Hz. To mix them anyway, set dataset.control_hz."
            )
        dataset = self.task.complete(settings.dataset, obs_keys)
        spec, goal = infer_spec(first, obs_keys, dataset, settings.n_obs_steps, settings.n_pred_steps), settings.goal
        shown = tuple(item.key for item in spec.observations if item.kind != "vector") or spec.keys
        return replace(spec, goal=Goal(goal.source, shown, goal.frames, goal.min_gap)) if goal.source else spec

    def split(self, spec: Spec) -> Split:
        dataset = self.settings.dataset
        augmentations = [self.task.augmentation(), rigid_motion(spec, dataset.rigid_motion)]
        return split_sources(self.sources, spec, dataset, list(filter(None, augmentations)), self.settings.goal.task_by)

    def warnings(self, data: Split, spec: Spec, angles_handled: Collection[str] = ()) -> list[str]:
        """Those of `diagnose`, and what is known of the datasets' formats."""
        late = [source.train.path for source in self.sources if source.train.metadata.get("observed_after_action")]
        known = [
            f"{path} is LIBERO data, whose builder stores each observation after the action of the same step. "
            "If that holds for this copy, dataset.action_offset=1 pairs it with the action that follows."
            for path in late
            if spec.action_offsets[0] == 0
        ]
        return known + diagnose(data, spec, angles_handled)
