"""The keys of `pfp train` that cannot take effect in a given run.

Each function maps such keys to a reason that completes "KEY has no effect, because ...".
"""

from pfp.core.layouts import ROLES
from pfp.core.spec import Spec
from pfp.models.declaration import Declaration
from pfp.tasks.base import SimulatedTask
from pfp.tasks.loading import TaskData
from pfp.tasks.unused_settings import unused_in_settings, unused_with_data
from pfp.training.config.settings import TrainSettings

# `rollout.ensemble` is not among them, because the model keeps it for its controller.
_SELECTION_KEYS = ("rollout.interval", "rollout.metric")
_PLAYING_KEYS = (
    *_SELECTION_KEYS,
    "rollout.selection_seed",
    "rollout.episodes",
    "rollout.final_episodes",
    "rollout.first_seed",
    "rollout.num_envs",
    "rollout.max_steps",
    "rollout.videos",
    "rollout.timeout",
    "rollout.allow_errors",
    "rollout.in_process",
    "rollout.delay_steps",
    "rollout.chunking",
)


def before_the_data(settings: TrainSettings, declaration: Declaration) -> dict[str, str]:
    """Find those that follow from the settings alone."""
    model = f"the model {settings.model.get('name')!r}"
    unused = {**declaration.unused_settings, **unused_in_settings(settings), **_switched_off(settings)}
    if declaration.reads_text:
        unused["language"] = f"{model} reads the sentences itself"
    if declaration.encodes_frames:
        unused["backbone"] = f"{model} encodes the frames itself"
    for setting in declaration.history_settings if settings.n_obs_steps == 1 else ():
        unused[f"model.{setting}"] = "with n_obs_steps=1, the newest frame is the only one"
    if not declaration.learns_chunks:
        unused["dataset.trim_idle"] = f"{model} learns from standing still too"
        unused["n_pred_steps"] = f"{model} predicts no actions. planner.horizon sets the length of its plans"
    if not declaration.imitates and settings.dataset.failures == "skip":
        unused["dataset.failures"] = f"{model} learns from failed episodes too"
    if not declaration.imitates:
        unused["dataset.corrections"] = f"{model} learns from every step, whoever acted"
    if settings.dataset.ignore_instructions and (settings.language.encoder or declaration.reads_text):
        unused["dataset.ignore_instructions"] = "the policy is told the instructions"
    return unused


def _switched_off(settings: TrainSettings) -> dict[str, str]:
    unused = {}
    if settings.max_duration:
        unused["epochs"] = f"max_duration={settings.max_duration} overrides it. max_duration=null lifts that"
    if settings.save_interval:
        unused["save_each_n_epochs"] = f"save_interval={settings.save_interval} overrides it"
    if not settings.language.encoder:
        unused.update(dict.fromkeys(("language.size", "language.noise"), "language.encoder is null"))
    elif settings.language.encoder == "one_hot":
        unused["language.noise"] = "one_hot knows no other wordings"
    if not settings.use_ema:
        unused["ema"] = "use_ema is false"
    if not settings.log_wandb:
        unused["wandb"] = "log_wandb is false"
    workers = settings.dataloader.num_workers
    if workers == 0 or (workers is None and settings.device in ("cpu", "mps")):
        unused["dataloader.prefetch_factor"] = "dataloader.num_workers is 0"
    if settings.lr_scheduler.name == "constant":
        unused["lr_scheduler.num_warmup_steps"] = "lr_scheduler.name=constant has no warm-up; constant_with_warmup has"

    if not settings.grid.episodes:
        unused["grid"] = "grid.episodes is 0"
    elif settings.grid.launcher == "local":
        unused["grid.submitit"] = "grid.launcher is local"
    else:
        unused["grid.jobs"] = "it counts local jobs, and grid.launcher is submitit"

    if not settings.rollout.episodes:
        unused.update(dict.fromkeys(_SELECTION_KEYS, "rollout.episodes is 0, so no rollouts choose best/"))
    if settings.rollout.max_steps:
        unused["task.horizon"] = "rollout.max_steps overrides it. rollout.max_steps=null lifts that"
    if not (settings.rollout.plays_episodes or settings.grid.episodes):
        unused.update(dict.fromkeys(_PLAYING_KEYS, "rollout.episodes is 0, so no episode is played"))
    return unused


def with_the_data(settings: TrainSettings, task_data: TaskData, spec: Spec) -> dict[str, str]:
    """Find those that follow from the task, and from what is observed and predicted."""
    task = task_data.task
    unused = unused_with_data(task_data, spec)
    if settings.load_path:  # Its joints are matched with the data's.
        unused.pop("dataset.mix_by_position", None)
    if settings.grid.goal_source:  # The grid's jobs may read what the run's own source of goals does not.
        unused = {key: reason for key, reason in unused.items() if not key.startswith("task.goal")}
    if not isinstance(task, SimulatedTask):
        unused.update(dict.fromkeys(_PLAYING_KEYS, task_data.unscored or f"task={task.name} has no simulator"))
    if task_data.unscored:
        unused.update({f"task.{key}": task_data.unscored for key in settings.task})
    if not spec.of_kind("image"):
        unused.update(dict.fromkeys(("model.images", "dataset.compress"), "no image is observed"))
    if not spec.vectors:
        unused.update(dict.fromkeys(("model.state_noise", "model.state_dropout"), "no vector is observed"))
    for role in set(ROLES) - set(spec.action_parts.by_role()):
        unused[f"model.loss_weights.{role}"] = f"the action's layout, {spec.action_parts.words()}, has no {role}"
    return unused
