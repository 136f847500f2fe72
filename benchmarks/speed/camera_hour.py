"""Holding an hour of two 640x480 cameras at 30 fps, and reading it beside LeRobot's loader. Linux only.

    python -m benchmarks.speed.camera_hour FOLDER cache                         # a tenth of an hour, and then all of it
    python -m benchmarks.speed.camera_hour FOLDER loader --lerobot-python PATH  # of a venv with lerobot[dataset]

The videos pan and zoom over textures with a natural image's spectrum, with sensor noise. Only a few episodes are
encoded, and the others are copies of their files, each of which pfp decodes like any other. It needs 10 GB in FOLDER.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from benchmarks.lerobot_files import CAMERAS, HEIGHT, STATE, WIDTH, video_file, write_tables, write_video
from benchmarks.timing import publish, ratios, spread, use_one_core
from pfp.core.storage import build_once, remove

FPS = 30
EPISODE_STEPS = 600
DISTINCT_EPISODES = 2
EPISODES = {"tenth": 18, "hour": 180}
NOISE = 2.0  # The sensor's standard deviation, of 255.
OBJECTS = 60
ROUNDS = 5
BATCH_SIZE = 16
PRED_STEPS = 16
SHORTER_SIDE = 120  # These three are real_rgb's.
BATCHES_A_ROUND = {"pfp": 400, "LeRobot": 12}


def scene(rng: np.random.Generator) -> Image.Image:
    """Paint a picture twice a frame's size: a texture whose amplitude falls as 1 / frequency, over sharp objects."""
    shape = (2 * HEIGHT, 2 * WIDTH)
    canvas = Image.new("RGB", shape[::-1], (128, 120, 110))
    for _ in range(OBJECTS):
        corner = rng.uniform(0, shape[::-1])
        draw = ImageDraw.Draw(canvas)
        paint = draw.ellipse if rng.random() < 0.5 else draw.rectangle
        paint([*corner, *(corner + rng.uniform(20, 250, 2))], fill=tuple(rng.integers(30, 225, 3).tolist()))
    frequencies = np.hypot(*np.meshgrid(np.fft.rfftfreq(shape[1]), np.fft.fftfreq(shape[0])))
    textures = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(4, *shape))) / np.maximum(frequencies, 0.002))
    textures /= textures.std()
    texture = 12 * textures[0, ..., None] + 2 * np.moveaxis(textures[1:], 0, -1)  # Mostly of brightness.
    return Image.fromarray((np.asarray(canvas) + texture).clip(0, 255).astype(np.uint8))


def filmed(rng: np.random.Generator) -> Iterator[NDArray]:
    picture = scene(rng)
    noise = rng.normal(0, NOISE, (2 * HEIGHT, WIDTH, 3)).round().astype(np.int16)
    for step in range(EPISODE_STEPS):
        across, down, zoom = np.sin(step / FPS * np.array([0.5, 0.37, 0.23]))
        left = WIDTH * (0.4 + 0.35 * across)
        top = HEIGHT * (0.4 + 0.35 * down)
        box = (left, top, left + WIDTH * (1 + 0.2 * zoom), top + HEIGHT * (1 + 0.2 * zoom))
        frame = np.asarray(picture.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR, box))
        noise_row = rng.integers(HEIGHT)
        yield (frame + noise[noise_row : noise_row + HEIGHT]).clip(0, 255).astype(np.uint8)


def write_clips(root: Path) -> None:
    rng = np.random.default_rng(0)
    for camera in CAMERAS:
        for number in range(DISTINCT_EPISODES):
            write_video(video_file(root, camera, number), filmed(rng), FPS)


def write_dataset(clips: Path, n_episodes: int, root: Path) -> None:
    rng = np.random.default_rng(0)
    episodes = []
    for number in range(n_episodes):
        for camera in CAMERAS:
            shutil.copy(video_file(clips, camera, number % DISTINCT_EPISODES), video_file(root, camera, number))
        seconds = np.arange(EPISODE_STEPS + 1)[:, None] / FPS
        joints = 40 * np.sin(seconds * rng.uniform(0.3, 1.5, 6) + rng.uniform(0, 6, 6))
        episodes.append({STATE: joints[:-1], "action": joints[1:]})
    write_tables(root, episodes, FPS)


def dataset(folder: Path, name: str) -> Path:
    clips = build_once(folder / "clips", write_clips)
    return build_once(folder / name, partial(write_dataset, clips, EPISODES[name]))


def megabytes_in(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def measure_caching(folder: Path, name: str) -> list[str]:
    """Time a first start of a few training steps. It is one process, so the kernel's count of its peak is the whole."""
    data = dataset(folder, name)
    cache = folder / f"{name}-cache"
    remove(cache)
    remove(folder / "ckpt" / name)
    typed = ["+experiment=real_rgb", f"data_path={data}", "max_duration=10ba", "validation.interval=1dur"]
    command = [sys.executable, "-m", "pfp", "train", *typed, f"ckpt_dir={folder / 'ckpt'}", f"run_name={name}"]
    started = time.perf_counter()
    process = subprocess.Popen(command, env={**os.environ, "PFP_CACHE": str(cache)})
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    minutes = (time.perf_counter() - started) / 60
    n_frames = EPISODES[name] * EPISODE_STEPS * len(CAMERAS)
    return [
        f"{n_frames:,}",
        f"{megabytes_in(data):,.0f}",
        f"{megabytes_in(cache):,.0f}",
        f"{1000 * megabytes_in(cache) / n_frames:.1f}",
        f"{minutes:.1f}",
        f"{(usage.ru_utime + usage.ru_stime) / 60:.1f}",
        f"{usage.ru_maxrss * 1024 / 1e6:,.0f}",
    ]


class PfpLoader:
    """The batches of a real_rgb run, with the images as LeRobot gives them: float, channels first, from 0 to 1."""

    def __init__(self, data: Path) -> None:
        from pfp.data.frame_storage import with_frame_storage
        from pfp.data.infer_spec import infer_spec
        from pfp.data.sampling.split import open_source, split_sources
        from pfp.data.settings import DatasetSettings
        from pfp.training.dataloading.batches import StepBatches

        settings = DatasetSettings(train_fraction=1.0)
        source = open_source(data, settings)
        spec = infer_spec(source.train, [STATE, *CAMERAS], settings, 1, PRED_STEPS)
        spec = with_frame_storage(spec, [source], SHORTER_SIDE, compress=None)
        self._batches = StepBatches(split_sources([source], spec, settings).train, BATCH_SIZE, 0, 0, 1)
        self._step = 0

    def time(self, n_batches: int) -> dict:
        from einops import rearrange

        started = time.perf_counter()
        cpu_started = time.process_time()
        for step in range(self._step, self._step + n_batches):
            batch = self._batches[step]
            images = [rearrange(batch[f"obs/{key}"], "b 1 h w c -> b c h w").float().div_(255) for key in CAMERAS]
        self._step += n_batches
        seconds = time.perf_counter() - started
        return {"seconds": seconds, "cpu_seconds": time.process_time() - cpu_started, "shape": list(images[0].shape)}


def compare_loaders(folder: Path, name: str, lerobot_python: str) -> None:
    data = dataset(folder, name)
    os.environ["PFP_CACHE"] = str(folder / f"{name}-cache")
    use_one_core()
    pfp_loader = PfpLoader(data)
    shape = pfp_loader.time(1)["shape"]
    script = Path(__file__).with_name("lerobot_loader.py")
    command = [lerobot_python, script, data, *map(str, (BATCH_SIZE, PRED_STEPS, *shape[-2:]))]
    rounds: dict[str, list[dict]] = {"LeRobot": [], "pfp": []}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as lerobot:
        for _ in range(1 + ROUNDS):
            print(BATCHES_A_ROUND["LeRobot"], file=lerobot.stdin, flush=True)
            rounds["LeRobot"].append(json.loads(lerobot.stdout.readline()))
            rounds["pfp"].append(pfp_loader.time(BATCHES_A_ROUND["pfp"]))
    assert rounds["LeRobot"][0]["shape"] == shape

    def rates(loader: str, clock: str) -> list[float]:
        return [BATCH_SIZE * BATCHES_A_ROUND[loader] / timing[clock] for timing in rounds[loader][1:]]

    clocks = ("seconds", "cpu_seconds")
    rows = [[loader, *(spread(rates(loader, clock), 0) for clock in clocks)] for loader in rounds]
    rows.append(["Ratio", *(ratios(rates("pfp", clock), rates("LeRobot", clock)) for clock in clocks)])
    publish("camera_loaders", ["Loader", "Samples a second", "Samples a second of processor time"], *rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("job", choices=["cache", "loader"])
    parser.add_argument("--sizes", nargs="+", choices=EPISODES, default=list(EPISODES), help="`loader` reads the last")
    parser.add_argument("--lerobot-python", default=sys.executable)
    arguments = parser.parse_args()
    if arguments.job == "loader":
        compare_loaders(arguments.folder, arguments.sizes[-1], arguments.lerobot_python)
        return
    header = ["Frames", "Dataset, MB", "Cache, MB", "KB a frame", "Minutes", "Processor minutes", "Peak memory, MB"]
    publish("camera_cache", header, *(measure_caching(arguments.folder, name) for name in arguments.sizes))


if __name__ == "__main__":
    main()
