"""What ten_times.py runs. In every text, {n} is 1 or 10, so {n}0 is 10 or 100, and `KINDS` fills the other fields."""

from dataclasses import dataclass

KINDS = {
    "plain": {"observing": "obs_mode=state"},
    "cameras": {"observing": "obs_mode=rgb task.image_size=96"},
}
EMPTY_CACHE = "empty-cache"
# The public names that do no work themselves: classes to subclass, declarations and errors.
NOT_FUNCTIONS = (
    *("Backbone", "Frozen", "GymTask", "Policy", "WorldModel"),
    *("ChunkWindow", "Declaration", "DynamicsWindow", "ReplaceablePart"),
    *("Interrupted", "PfpError", "RangeWarning"),
)


@dataclass(frozen=True)
class Job:
    """A program to run: `pfp ...`, or `call FUNCTION ...` for one of ten_times_calls.py.

    Attributes:
        needs: Paths that other jobs make.
        makes: Paths, which are first removed.
        server: A command that runs beside it, and whose address it is given.
        hub: The stand-in for the Hub that it talks to, "models" or "datasets".
    """

    words: str
    needs: tuple[str, ...] = ()
    makes: tuple[str, ...] = ("out",)
    cache: str = EMPTY_CACHE
    server: str | None = None
    hub: str | None = None
    exit_code: int = 0


@dataclass(frozen=True)
class Row:
    """A line of the table. `name` is a command's, or `pfp.` and a function's."""

    name: str
    detail: str
    size: str
    job: Job
    kinds: tuple[str, ...] = tuple(KINDS)
    is_of_server: bool = False

    @property
    def title(self):
        return f"`{self.name}` {self.detail}".strip()


PLAIN = ("plain",)
RECORDING = "recording{n}.zarr"
LEROBOT = "lerobot{n}"
HDF5 = "copy{n}.hdf5"
LONG = "long{n}.zarr"
VIDEOS = "videos{n}.zarr"
WALL = "wall{n}.zarr"
ARM_RUN = ("ckpt/arm{n}", "cache/arm{n}")
LONG_RUN = ("ckpt/long{n}", "cache/long{n}")
REACH_RUN = ("ckpt/reach", "cache/reach")
ARM_MODELS = "arm-models"  # width1, width10 and, with cameras, uwm
WALL_MODELS = "wall-models"  # a and b
SCORES = ("scores-a{n}", "scores-b{n}")

PLAY = "rollout.episodes={n}0 rollout.num_envs=5"
SIM = "ckpt_dir=wall-models robot=sim paced=false guard=false seconds=5"
TRIAL = f"run_names=[a,b] starts={{n}}0 stop_early=false seed=0 {SIM}"
IMPROVE = "run_name=a ckpt_dir=wall-models out_name=better rounds=1"
SERVING = Job(
    "call remote_controller {kind} {n}", (ARM_MODELS,), server="pfp serve checkpoint=arm-models/width1 port=0"
)

SETUP = [
    Job("call write_long {kind} {n}", makes=(LONG,)),
    Job("call write_videos {kind} {n}", makes=(VIDEOS,)),
    Job("call train_arm_models {kind} 1", ("recording1.zarr",), (ARM_MODELS,)),
    Job("call train_wall_models {kind} 1", ("wall1.zarr",), (WALL_MODELS,)),
    Job("call train_reach_model {kind} 1", makes=REACH_RUN, cache=REACH_RUN[1]),
    Job("call write_checkpoints {kind} 1", makes=("checkpoints",)),
    Job("call write_suite {kind} 1", makes=("conf",)),
    Job("call copy_runs {kind} {n}", (WALL_MODELS,), ("runs{n}",)),
    Job(f"pfp eval checkpoint=wall-models/b {PLAY} out={SCORES[1]}", (WALL_MODELS,), SCORES[1:]),
]

ROWS = [
    Row("train", "with `--help`", "", Job("pfp train --help"), PLAIN),
    Row("train", "with a mistyped key", "", Job("pfp train mistyped={n}", exit_code=2), PLAIN),
    # On recordings.
    Row("pfp.Recorder", "", "The recording", Job("call recorder {kind} {n}", makes=(RECORDING,))),
    Row(
        "convert",
        "from zarr to LeRobot",
        "The recording",
        Job(
            f"pfp convert data_path={RECORDING} format=lerobot instruction=Wave out={LEROBOT}", (RECORDING,), (LEROBOT,)
        ),
    ),
    Row(
        "convert",
        "from that to HDF5",
        "The recording",
        Job(f"pfp convert data_path={LEROBOT} out={HDF5}", (LEROBOT,), (HDF5,)),
    ),
    Row("pfp.open_episodes", "and reading all", "The recording", Job("call open_episodes {kind} {n}", (LEROBOT,))),
    Row("inspect", "", "The recording", Job(f"pfp inspect data_path={LEROBOT} out=out", (LEROBOT,))),
    Row(
        "train",
        "for 20 steps, with caching",
        "The recording",
        Job(f"pfp train data_path={LEROBOT} max_duration=20ba run_name=arm{{n}}", (LEROBOT,), ARM_RUN, ARM_RUN[1]),
    ),
    Row(
        "eval",
        "with `data_path=`",
        "The recording",
        Job(f"pfp eval run_name=arm{{n}} data_path={LEROBOT} out=out", ARM_RUN, cache=ARM_RUN[1]),
    ),
    Row("diagnose", "", "The recording", Job("pfp diagnose run_name=arm{n} out=out", ARM_RUN, cache=ARM_RUN[1])),
    Row("cache", "`list`", "The recording", Job("pfp cache list", ARM_RUN, cache=ARM_RUN[1])),
    Row(
        "push",
        "of a dataset",
        "The recording",
        Job(f"pfp push data_path={LEROBOT} repo=lab/cubes", (LEROBOT,), hub="datasets"),
    ),
    Row(
        "pfp.train",
        "for 20 steps, with caching",
        "Long episodes",
        Job("call train {kind} {n}", (LONG,), LONG_RUN, LONG_RUN[1]),
    ),
    Row(
        "pfp.evaluate",
        "with `data_path=`",
        "Long episodes",
        Job("call evaluate {kind} {n}", LONG_RUN, cache=LONG_RUN[1]),
    ),
    Row(
        "label",
        "",
        "2 videos of 60 steps",
        Job(
            f"pfp label checkpoint=arm-models/uwm trust_model=true data_path={VIDEOS} out=out.zarr",
            (ARM_MODELS, VIDEOS),
            ("out.zarr",),
        ),
        ("cameras",),
    ),
    # In a simulator.
    Row(
        "collect",
        "",
        "10 episodes",
        Job(f"pfp collect task=wall {{observing}} episodes={{n}}0 out={WALL}", makes=(WALL,)),
    ),
    Row("check", "", "10 episodes", Job(f"pfp check data_path={WALL} episodes={{n}}0", (WALL,))),
    Row(
        "eval",
        "",
        "10 episodes",
        Job(f"pfp eval checkpoint=wall-models/a {PLAY} out={SCORES[0]}", (WALL_MODELS,), SCORES[:1]),
    ),
    Row(
        "compare",
        "",
        "10 episodes",
        Job(f"pfp compare a={SCORES[0]} b={SCORES[1]} out=out.html", SCORES, ("out.html",)),
    ),
    Row("report", "", "10 runs", Job("pfp report runs=runs{n}/* out=out", ("runs{n}",))),
    Row(
        "benchmark",
        "of one task",
        "10 steps of training",
        Job("pfp benchmark --config-dir conf suite=wall 'train=[\"max_duration={n}0ba\"]' out=out", ("conf",)),
    ),
    Row(
        "improve",
        "by reward",
        "10 episodes",
        Job(f"pfp improve {IMPROVE} method=reward episodes={{n}}0", (WALL_MODELS,), ("wall-models/better",)),
    ),
    Row(
        "pfp.improve",
        "by corrections",
        "1 episode of Meta-World's `reach`",
        Job("call improve {kind} {n}", REACH_RUN, ("ckpt/corrected",), REACH_RUN[1]),
    ),
    # Driving.
    Row(
        "run",
        "on `robot=replay`",
        "1 recorded episode",
        Job(
            f"pfp run checkpoint=arm-models/width1 robot=replay data_path={RECORDING} paced=false episodes={{n}}",
            (ARM_MODELS, RECORDING),
        ),
    ),
    Row(
        "pfp.drive",
        "with `record=`",
        "4 episodes",
        Job(f"call drive {{kind}} {{n}} {SIM}", (WALL_MODELS,), ("out.zarr",)),
    ),
    Row(
        "trial",
        "",
        "2 policies, 10 starts",
        Job(f"pfp trial {TRIAL}", (WALL_MODELS,), ("wall-models/trial-a-vs-b",)),
    ),
    Row(
        "pfp.trial",
        "",
        "2 policies, 10 starts",
        Job(f"call trial {{kind}} {{n}} {TRIAL}", (WALL_MODELS,), ("wall-models/trial-a-vs-b",)),
    ),
    Row("pfp.Controller", "", "300 steps", Job("call controller {kind} {n}", (ARM_MODELS,))),
    Row("pfp.ExportedController", "", "300 steps", Job("call exported_controller {kind} {n}", ("width1.onnx",))),
    Row("serve", "", "300 steps", SERVING, is_of_server=True),
    Row("pfp.RemoteController", "", "300 steps", SERVING),
    # On models.
    Row("pfp.load", "", "The model", Job("call load {kind} {n}", (ARM_MODELS,))),
    Row(
        "export",
        "",
        "The model",
        Job("pfp export checkpoint=arm-models/width{n} out=width{n}.onnx", (ARM_MODELS,), ("width{n}.onnx",)),
    ),
    Row(
        "push",
        "of a model",
        "The model",
        Job("pfp push checkpoint=arm-models/width{n} repo=lab/arm", (ARM_MODELS,), hub="models"),
    ),
    Row(
        "import",
        "",
        "A U-Net",
        Job("pfp import source=diffusion_policy path=checkpoints/{n}.ckpt out=out", ("checkpoints",)),
    ),
    Row("pfp.register", "", "100 classes", Job("call register {kind} {n}"), PLAIN),
]
JOBS = [*SETUP, *(row.job for row in ROWS)]
