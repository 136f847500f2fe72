"""The CPU time of `pfp eval data_path=`, beside that of earlier commits, on the same data and weights.

    git worktree add --detach ../0decc47 0decc47 && ln -s ../conf ../0decc47/pfp/conf
    python -m benchmarks.speed.recorded_eval FOLDER ../0decc47 [OTHER_CHECKOUT ...] [--data PFP_TEST_DATA] [--cases ...]

The first checkout trains each policy, for a few steps. Each checkout fills a cache of its own before it is timed, as
its training would have. The errors that they write must agree. It takes about five minutes for each earlier checkout.
"""

import argparse
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import zarr

from benchmarks.timing import ROOT, children_cpu_seconds, markdown, publish
from pfp.core.storage import build_once, read_json, remove

EPISODES = 25
STEPS = 150
HEIGHT = 120
WIDTH = 160
CAMERAS = ("front", "wrist")
TOLERANCE = 1e-3  # Of an error, relative to it. Another batch size rounds differently.
SMALL_CNN = ("task=real", "obs_mode=rgb", "backbone=cnn")
BRIEF = ("max_duration=10ba", "dataloader.batch_size=8", "validation.max_windows=8", "validation.interval=1dur")
FILL_CACHE = """
import pathlib, sys, pfp
from pfp.data.settings import DatasetSettings
from pfp.evaluation.offline.data import read_as_trained
read_as_trained(pfp.load(sys.argv[1]), pathlib.Path(sys.argv[2]), DatasetSettings())
"""


@dataclass(frozen=True)
class Case:
    title: str
    data: str  # In PFP_TEST_DATA, or else the number of joints of a drawn arm.
    overrides: tuple[str, ...]


CASES = {
    "cnn": Case("6 joints, `backbone=cnn`", "6", SMALL_CNN),
    "resnet": Case("6 joints, `real_rgb`", "6", ("+experiment=real_rgb",)),
    "wide": Case("100 joints, `backbone=cnn`", "100", SMALL_CNN),
    "gr00t": Case("GR00T's 5 episodes, `real_rgb`", "gr00t_picknplace", ("+experiment=real_rgb",)),
}


def write_arm(joints: int, path: Path) -> None:
    """Write smooth motions, with cameras that show a square which the first two joints move over a texture."""
    rng = np.random.default_rng(0)
    seconds = np.arange(STEPS + 1)[:, None] / 30
    motions = 40 * np.sin(
        seconds * rng.uniform(0.3, 1.5, (EPISODES, 1, joints)) + rng.uniform(0, 6, (EPISODES, 1, joints))
    )
    states = np.concatenate(motions[:, :-1]).astype(np.float32)
    columns = {"state": states, "action": np.concatenate(motions[:, 1:]).astype(np.float32)}
    for camera in CAMERAS:
        frames = np.repeat(rng.integers(60, 160, (EPISODES, HEIGHT, WIDTH, 3), np.uint8), STEPS, axis=0)
        for frame, (top, left) in zip(frames, (states[:, :2] + 50).astype(int), strict=True):
            frame[top : top + 16, left : left + 16] = (230, 30, 30)
        columns[camera] = frames

    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("meta/episode_ends", data=STEPS * np.arange(1, EPISODES + 1))
    for key, rows in columns.items():
        group.create_array(f"data/{key}", data=rows, chunks=(STEPS, *rows.shape[1:]))


def cpu_seconds_of(checkout: Path, folder: Path, *words: str) -> float:
    """Run Python with a checkout's pfp, on one thread."""
    settings = {
        "PYTHONPATH": str(checkout),
        "PFP_CACHE": str(folder / f"cache-{checkout.name}"),
        "OMP_NUM_THREADS": "1",
    }
    before = children_cpu_seconds()
    command = [sys.executable, *words]
    subprocess.run(command, cwd=folder, env=os.environ | settings, check=True, stdout=subprocess.DEVNULL)
    return children_cpu_seconds() - before


def figures_in(out: Path) -> list[float]:
    """List the errors at each step of the chunk. Releases name the parts differently, but keep their order."""
    errors = read_json(out / "action_errors.json")
    groups = [errors[group] for group in ("held_out", "trained_on") if group in errors]
    curves = [curve for group in groups for part in group["errors_by_step"].values() for curve in part.values()]
    return [*np.concatenate(curves), *(number for group in groups for number in group["episodes"])]


def prepare(name: str, folder: Path, checkout: Path, real_data: Path | None) -> tuple[Path, Path]:
    """Return a case's data and run."""
    case = CASES[name]
    if case.data.isdigit():
        data = build_once(folder / f"arm-{case.data}.zarr", partial(write_arm, int(case.data)))
    else:
        data = real_data / case.data
    run = folder / "ckpt" / name
    if not (run / "final").exists():
        words = [*case.overrides, *BRIEF, f"data_path={data}", f"run_name={name}"]
        cpu_seconds_of(checkout, folder, "-m", "pfp", "train", *words)
    return data, run


def measure(name: str, folder: Path, checkouts: list[Path], real_data: Path | None) -> list[str]:
    data, run = prepare(name, folder, checkouts[0], real_data)
    seconds = []
    figures = []
    for checkout in [*checkouts, ROOT]:
        out = folder / f"{name}-{checkout.name}"
        remove(out)
        words = ["eval", f"checkpoint={run}", f"data_path={data}", f"out={out}"]
        cpu_seconds_of(checkout, folder, "-c", FILL_CACHE, str(run), str(data))
        seconds.append(cpu_seconds_of(checkout, folder, "-m", "pfp", *words))
        figures.append(np.array(figures_in(out)))
    for earlier in figures[:-1]:
        np.testing.assert_allclose(figures[-1], earlier, rtol=TOLERANCE, atol=1e-6)
    print(name, seconds, "largest change:", np.max(abs(figures[-1] - figures[0]) / (figures[0] + 1e-6)), flush=True)
    gains = [f"{earlier:.0f} s (**{earlier / seconds[-1]:.1f}**)" for earlier in seconds[:-1]]
    return [CASES[name].title, f"{seconds[-1]:.1f} s", *gains]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("checkouts", type=Path, nargs="+")
    parser.add_argument("--data", type=Path, default=os.environ.get("PFP_TEST_DATA"))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    checkouts = [checkout.absolute() for checkout in arguments.checkouts]
    rows = [measure(name, folder, checkouts, arguments.data) for name in arguments.cases]
    header = ["Data and policy", "Now", *(f"`{checkout.name}` (times as long)" for checkout in checkouts)]
    if arguments.cases == list(CASES):
        publish("recorded_eval", header, *rows)
    else:
        print(markdown(header, *rows))


if __name__ == "__main__":
    main()
