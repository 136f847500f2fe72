"""Plants one fault at a time in a small policy from two cameras, and counts how often `pfp diagnose` names it first.

python -m benchmarks.faults.planted_faults lift FOLDER     # the task that the thresholds were set on
python -m benchmarks.faults.planted_faults drawer FOLDER   # two of Meta-World's, which they were not
python -m benchmarks.faults.planted_faults push FOLDER
python -m benchmarks.faults.planted_faults spoilt FOLDER   # a fifth of Lift's demonstrations spoilt, and left out again

Each takes about 15 minutes on one core. Repeating the command keeps the trained runs, and diagnoses them again.
"""

import argparse
import shutil
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import pfp
from benchmarks.timing import evaluated, markdown
from pfp.cli.main import main
from pfp.core.registry import build
from pfp.core.storage import read_json
from pfp.data.writing.writer import ZarrWriter
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.simulated import SimulatedRobot
from pfp.deploy.robot.wiring import Wiring
from pfp.runs.description import build_task

META_WORLD = {"name": "metaworld", "demos": 60, "image_size": 64, "cameras": ["corner2", "behindGripper"]}
TASKS = {
    "lift": {"name": "lift", "demos": 60, "image_size": 64},
    "drawer": {**META_WORLD, "tasks": "drawer-open"},
    "push": {**META_WORLD, "tasks": "push"},
}
BACKBONES = {"lift": "backbone=cnn", "drawer": "backbone=cnn_linear", "push": "backbone=cnn"}
RECIPE = ["obs_mode=rgb", "model=flow_target", "model.draws=4", "dataloader.batch_size=32"]
RECIPE += ["max_duration=1500ba", "rollout.episodes=0", "validation.interval=1dur", "save_interval=1dur"]
generator = np.random.default_rng(0)


def pfp_command(*arguments):
    with mock.patch.object(sys, "argv", ["pfp", *map(str, arguments)]):
        main()


def changed_copy(source, path, change):
    """Copy a dataset, with `change(number, columns)` in place of each episode."""
    if not path.exists():
        episodes = pfp.open_episodes(source)
        writer = ZarrWriter.create(path, episodes.metadata)
        for number in range(len(episodes)):
            writer.add_episode(change(number, {key: episodes.read(key, number) for key in episodes.columns}))
    return path


def resampled(columns, steps, keys=None):
    """Take the columns `keys`, or all, at these steps."""
    steps = np.clip(steps, 0, len(columns["action"]) - 1)
    return {key: values[steps] if keys is None or key in keys else values for key, values in columns.items()}


def shifted(number, columns, late=3):
    return resampled(columns, np.arange(len(columns["action"])) - late, keys=["action"])


def with_pause(task, number, columns, at=0, steps=20):
    """Stand still for some steps: a target stays where the robot is, and a delta is zero."""
    paused = resampled(columns, np.insert(np.arange(len(columns["action"])), at, [at] * steps))
    is_delta = task.action_layout[0].startswith("delta")
    paused["action"][at : at + steps, :3] = 0 if is_delta else columns[task.state_key][at, :3]
    return paused


def off_target(task, number, columns):
    """As if another controller had executed them: deltas are half as large, and targets 6 cm to the side."""
    is_delta = task.action_layout[0].startswith("delta")
    columns["action"][:, :2] = columns["action"][:, :2] / 2 if is_delta else columns["action"][:, :2] + 0.06
    return columns


def with_leader(number, columns):
    """Add the pose of a leader arm, which gives away the coming actions."""
    coming = np.hstack([resampled(columns, np.arange(len(columns["action"])) + step)["action"] for step in (0, 3)])
    return {**columns, "leader": np.float32(coming + 0.02 * coming.std(axis=0) * generator.normal(size=coming.shape))}


class Miswired(SimulatedRobot):
    def get_observation(self):
        return self.fault(super().get_observation(), self._wiring)


def swap_cameras(readings, wiring):
    first, second = wiring.sensors.values()
    return {**readings, first: readings[second], second: readings[first]}


def to_bgr(readings, wiring):
    return {**readings, **{name: readings[name][..., ::-1] for name in wiring.sensors.values()}}


def swap_joints(readings, wiring):
    _, second, third, *_ = next(iter(wiring.motors.values()))
    return {**readings, second: readings[third], third: readings[second]}


def to_millimetres(readings, wiring):
    return {**readings, **{name: 1000 * readings[name] for name in next(iter(wiring.motors.values()))[:3]}}


def record_on_robot(run, fault, path):
    """Drive a simulated robot that has the fault. The guard is off, or it would stop most of them at once."""
    if not path.exists():
        model = pfp.load(run)
        robot = Miswired(build_task(model), model.spec, Wiring(PolicyFacts.of(model), {}))
        robot.fault = fault
        playing = ["episodes=3", f"seconds={40 / model.spec.control_hz}", "paced=false", "guard=false"]
        pfp.drive(robot, [f"checkpoint={run}", *playing, f"record={path}"])
    return path


def trained(folder, name, task_name, data, *overrides):
    if not (folder / name / "final").exists():
        pfp.train(
            [*RECIPE, f"task={task_name}", f"data_path={data}", f"ckpt_dir={folder}", f"run_name={name}", *overrides]
        )
    return folder / name


def diagnosed(run, *overrides):
    out = run / "diagnosis"
    shutil.rmtree(out, ignore_errors=True)
    pfp_command("diagnose", f"checkpoint={run}", f"out={out}", *overrides)
    return read_json(out / "diagnosis.json")


def first_cause(run, *overrides):
    return next((finding["cause"] for finding in diagnosed(run, *overrides)["findings"]), "none")


def plant_each(name, folder):
    task = build("task", TASKS[name])
    keys = task.keys_of_mode("rgb")
    source = task.default_data(keys)

    def run_with(label, change=None, *overrides, task_name=task.name):
        data = changed_copy(source, folder / f"{label}.zarr", change) if change else source
        return trained(folder, label, task_name, data, BACKBONES[name], *overrides)

    healthy = run_with("healthy")
    leaking = [f"obs_keys=[{','.join(keys)},leader]", "dataset.action_offset=0"]
    leaking.append(f"dataset.action_layout=[{','.join(task.action_layout)}]")
    with mock.patch.object(
        sys.modules[__name__], "RECIPE", [word for word in RECIPE if not word.startswith(("obs_mode", "rollout"))]
    ):
        copying = run_with("copying", with_leader, *leaking, task_name="real")
    in_training = {
        "None": ("none", healthy),
        "60 steps of training": (
            "training",
            run_with("brief", None, "max_duration=60ba", "lr_scheduler.num_warmup_steps=10"),
        ),
        "6 demonstrations": (
            "few_demonstrations",
            run_with("few", None, "dataset.max_episodes=6", "max_duration=800ba"),
        ),
        "Actions 3 steps late": ("timing", run_with("late", shifted, "dataset.action_offset=0", "max_duration=800ba")),
        "A state that gives away the actions": ("camera_ignored", copying),
        "20 idle steps at each start": (
            "idle",
            run_with("waiting", partial(with_pause, task), "dataset.trim_idle=false", "max_duration=800ba"),
        ),
        "The same, left out as by default": ("none", run_with("idle", partial(with_pause, task), "max_duration=800ba")),
        "Actions that miss on replay": ("replay", run_with("missing", partial(off_target, task), "max_duration=800ba")),
    }
    rows = []
    for fault, (cause, run) in in_training.items():
        offline = first_cause(run) if run is copying else first_cause(run, "rollouts=0", "replays=0")
        rows.append([fault, cause, offline if run is copying else first_cause(run, "rollouts=6", "replays=6"), offline])
    at_test_time = {
        "Swapped cameras": swap_cameras,
        "BGR": to_bgr,
        "Swapped joints": swap_joints,
        "Millimetres": to_millimetres,
    }
    for fault, wiring in at_test_time.items():
        episodes = record_on_robot(healthy, wiring, folder / f"{wiring.__name__}.zarr")
        named = first_cause(healthy, f"robot_episodes={episodes}", "rollouts=0", "replays=0")
        rows.append([fault, "cameras" if wiring in (swap_cameras, to_bgr) else "state", "", named])
    print(markdown(["Fault", "Its cause", "Named first, with the simulator", "Without"], *rows))


def spoil(task, number, columns):
    """Spoil every fifth episode, in one of five ways."""
    length = len(columns["action"])
    way = number // 5 % 5 if number % 5 == 2 else None
    if way == 0:
        return with_pause(task, number, columns, at=length // 3, steps=length // 2)
    if way == 1:
        columns["action"][:, :3] += 0.5 * columns["action"][:, :3].std(axis=0) * generator.normal(size=(length, 3))
    if way == 2:
        return resampled(columns, np.arange(length // 2))
    if way == 3:
        return off_target(task, number, columns)
    return shifted(number, columns, late=4) if way == 4 else columns


def spoil_and_exclude(folder):
    task = build("task", TASKS["lift"])
    data = changed_copy(task.default_data(task.keys_of_mode("rgb")), folder / "spoilt.zarr", partial(spoil, task))
    with_them = trained(folder, "spoilt", task.name, data, BACKBONES["lift"])
    diagnosis = diagnosed(with_them, "rollouts=0", "replays=0")
    ranking = [entry["episode"] for entry in diagnosis["ranking"]]
    spoilt = set(range(2, len(ranking), 5))
    print(f"{len(spoilt & set(ranking[: len(ranking) // 4]))} of {len(spoilt)} spoilt ones are in the worst quarter.")
    without = trained(folder, "cleaned", task.name, data, BACKBONES["lift"], diagnosis["exclusion"])
    for run in (with_them, without):
        evaluated(run, run / "scored", episodes=100)
    pfp_command("compare", f"a={with_them / 'scored'}", f"b={without / 'scored'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=[*TASKS, "spoilt"])
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.part == "spoilt":
        spoil_and_exclude(options.folder)
    else:
        plant_each(options.part, options.folder)
