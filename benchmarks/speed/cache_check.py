"""What checking the cache adds to a start, beside one pass of training over the same frames.

python -m benchmarks.speed.cache_check DATASET [key=value ...]   # the keys are those of `pfp train task=real`
"""

import sys
import tempfile
import time
from unittest import mock

import pfp
from benchmarks.timing import publish, use_one_core
from pfp.data import cache, episode_cache
from pfp.data.cache_checks import damaged_among


def main(data, *overrides):
    use_one_core()
    seconds = []
    sizes = []

    def timed(parts, is_sound, n_bytes):
        started = time.process_time()
        damaged = damaged_among(parts, is_sound, n_bytes)
        seconds.append(time.process_time() - started)
        sizes.append(n_bytes if len(parts) else 0)
        return damaged

    with tempfile.TemporaryDirectory() as folder:
        words = ["task=real", f"data_path={data}", f"ckpt_dir={folder}", "max_duration=1ep", *overrides]
        words += ["validation.interval=1dur", "save_interval=1dur"]
        pfp.train([*words, "prepare_only=true"])
        with mock.patch.object(cache, "damaged_among", timed), mock.patch.object(episode_cache, "damaged_among", timed):
            started = time.process_time()
            pfp.train(words)
            job = time.process_time() - started
    row = [f"{sum(sizes) / 1e6:.0f} MB", f"{sum(seconds):.2f} s", f"{job:.0f} s"]
    publish("cache_check", ["Cached", "Checking it", "A run of one epoch"], row)


if __name__ == "__main__":
    main(*sys.argv[1:])
