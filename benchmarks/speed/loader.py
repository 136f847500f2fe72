"""Speed and memory of the training loader on Push-T's images, and on ten copies of them. Linux only.

python -m benchmarks.speed.loader [pusht_cchi_v7_replay.zarr]

It needs 9 GB in the temporary folder.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pfp
from benchmarks.timing import peak_memory, private_megabytes, use_one_core
from pfp.data.infer_spec import infer_spec
from pfp.data.kinds.image import image_reader
from pfp.data.sampling.split import open_source, split_sources
from pfp.data.sampling.windows import Mixture
from pfp.data.settings import DatasetSettings
from pfp.data.writing.writer import write_zarr
from pfp.tasks.pusht.task import PushTTask

BATCH_SIZE = 64
REPEATS = 5
STEPS = 400


def image_windows(path: Path, n_pred_steps: int = 16) -> Mixture:
    """Two frames of `img` and `state`, and the actions after them."""
    settings = DatasetSettings(train_fraction=1.0)
    source = open_source(path, settings)
    spec = infer_spec(source.train, ["state", "img"], settings, 2, n_pred_steps)
    return split_sources([source], spec, settings).train


def measure(path: Path, timed: bool) -> dict[str, float]:
    use_one_core()
    import torch

    from pfp.core.processes import keep_freed_memory
    from pfp.training.dataloading.batches import StepBatches

    torch.set_num_threads(1)
    keep_freed_memory()
    before = private_megabytes("self")
    with peak_memory() as peak:
        started = time.perf_counter()
        batches = StepBatches(image_windows(path), BATCH_SIZE, seed=0, rank=0, world_size=1)
        figures = {"seconds to open": time.perf_counter() - started}
        finishes = {"uint8": lambda frames: frames, "float": lambda frames: frames.float().div_(255)}
        for name, finish in finishes.items() if timed else ():
            rates = []
            for repeat in range(REPEATS):
                started = time.perf_counter()
                for step in range(repeat * STEPS, (repeat + 1) * STEPS):
                    finish(batches[step]["obs/img"])
                rates.append(STEPS * BATCH_SIZE / (time.perf_counter() - started))
            figures[f"{name} samples/s"] = statistics.median(rates)
    return {**figures, "private MB": peak[0] - before}


def write_copies(source: Path, copies: int, path: Path) -> None:
    episodes = pfp.open_episodes(source)
    read_images = image_reader(episodes, "img")

    def repeated() -> Iterator[dict]:
        for number, length in enumerate(episodes.lengths):
            episode = {key: episodes.read(key, number) for key in ("state", "action")}
            yield from [{**episode, "img": read_images(number, 0, length)}] * copies

    write_zarr(path, repeated(), {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_path", nargs="?", type=Path)
    source = parser.parse_args().data_path or PushTTask().data_path()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PFP_CACHE"] = scratch
        write_copies(source, 10, Path(scratch) / "ten.zarr")
        for name, path in (("Push-T", source), ("ten times", Path(scratch) / "ten.zarr")):
            for cache in ("cold", "warm"):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
                    figures = fresh_process.submit(measure, path, timed=cache == "warm").result()
                print(f"{name}, {cache} cache: " + ", ".join(f"{value:,.1f} {key}" for key, value in figures.items()))


if __name__ == "__main__":
    main()
