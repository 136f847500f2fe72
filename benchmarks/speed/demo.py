"""What `make demo` runs after the install, from an empty cache, on all cores.

python -m benchmarks.speed.demo
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import publish
from pfp.core.processes import usable_cores
from pfp.core.storage import read_json

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        variables = {**os.environ, "PFP_CACHE": f"{scratch}/cache"}
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "pfp", "train", "run_name=demo"], cwd=scratch, env=variables, check=True)
        seconds = round(time.perf_counter() - started)
        results = read_json(Path(scratch, "ckpt/demo/rollouts/final/results.json"))
    successes = f"{results['n_successes']} of {results['n_episodes']}"
    publish(
        "demo", ["Time", "Cores", "Successes"], [f"{seconds // 60} min {seconds % 60} s", usable_cores(), successes]
    )
