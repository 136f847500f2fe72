"""From a command's settings to a task's demonstrations, the same way for training, inspecting and checking."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pfp.data.columns import kind_of
from pfp.data.diagnosis import diagnose
from pfp.data.episodes import Episodes
from pfp.data.inference import infer_spec, infer_video_spec
from pfp.data.rigid_motion import rigid_motion
from pfp.data.settings import DataSettings
from pfp.data.split import Source, Split, open_source, split_sources
from pfp.data.unlabelled import UnlabelledEpisodes
from pfp.errors import PfpError
from pfp.registry import build, names
from pfp.spec import Goal, Spec
from pfp.tasks.base import SimulatedTask, Task

log = logging.getLogger(__name__)


@dataclass
class TaskData:
    """`videos` are the places in `sources` of the datasets without actions, for a model that learns from those."""

    settings: DataSettings
    task: Task
    sources: Sequence[Source]
    videos: Collection[int] = ()

    @classmethod
    def open(cls, settings: DataSettings, allow_videos: bool = False) -> "TaskData":
        """Where the settings name no task, it is the one that the dataset was collected in, or else `real`."""
        task: Task = build("task", settings.task or {"name": "real"})
        keys = list(settings.obs_keys or ())
        if isinstance(task, SimulatedTask) and not keys:
            keys += task.preset(settings.obs_mode)  # Refuses a wrong mode before any data is fetched.
        keys += ["pcd_color"] * settings.dataset.use_pc_color
        sources = [open_source(path, settings.dataset) for path in settings.paths or task.data_paths(keys)]
        videos = [index for index, own in enumerate(sources) if allow_videos and _is_video(own.train)]
        if len(videos) == len(sources) and settings.dataset.action_layout:
            videos = []  # The future states are the targets, as for any other policy.
        for index in videos:
            log.info("%s has no actions, so only its frames are learnt from.", sources[index].train.path)
        if len(videos) == len(sources):
            return cls(settings, build("task", {"name": "real"}), sources, videos)
        labelled = [own.train for index, own in enumerate(sources) if index not in videos]
        if not settings.task and (name := labelled[0].metadata.get("task")) in names("task"):
            task = build("task", {"name": name, **labelled[0].metadata.get("task_identity", {})})
        task = task.fitted_to_all(labelled, settings.dataset)
        adapted = [own if index in videos else own.map(task.adapt) for index, own in enumerate(sources)]
        return cls(settings, task, adapted, videos)

    def infer_spec(self) -> Spec:
        """From the first dataset with actions. The others must fit it."""
        settings, labelled = self.settings, [own for index, own in enumerate(self.sources) if index not in self.videos]
        if not labelled:
            if settings.goal.source:
                raise PfpError("Videos alone are trained on without goal.source.")
            lengths = settings.n_obs_steps, settings.n_pred_steps
            return infer_video_spec(self.sources[0].train, settings.obs_keys, settings.dataset, *lengths)
        first = labelled[0].train
        obs_keys = settings.obs_keys or self.task.obs_keys(first, settings.obs_mode)
        if not settings.proprioception:
            obs_keys = [key for key in obs_keys if kind_of(first.require(key)) != "vector"]
            if not obs_keys:
                raise PfpError("proprioception=false leaves nothing to observe. Set obs_mode=rgb or obs_mode=pcd.")
        for source in labelled:
            self.task.check_data(source.train, obs_keys)
        rates = {rate for source in labelled if (rate := source.train.metadata.get("control_hz"))}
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
        as_unlabelled = partial(UnlabelledEpisodes, spec=spec)
        sources = [own.map(as_unlabelled) if index in self.videos else own for index, own in enumerate(self.sources)]
        return split_sources(sources, spec, dataset, list(filter(None, augmentations)), self.settings.goal.task_by)

    def warnings(self, data: Split, spec: Spec, angles_handled: Collection[str] = ()) -> list[str]:
        """Those of `diagnose`, and what is known of the datasets' formats."""
        late = [source.train.path for source in self.sources if source.train.metadata.get("observed_after_action")]
        known = [
            f"{path} is LIBERO data, whose builder stores each observation after the action of the same step. "
            "If that holds for this copy, dataset.action_offset=1 pairs it with the action that follows."
            for path in late
            if spec.action_offsets[0] == 0
        ]
        train, valid = data.train.labelled(), data.valid.labelled() if data.valid else None
        return known + (
            diagnose(Split(train, valid or None), spec, angles_handled) if train and not spec.action_group else []
        )


def _is_video(episodes: Episodes) -> bool:
    return not any("action" in name.lower() for name in (*episodes.columns, *episodes.unreadable))
