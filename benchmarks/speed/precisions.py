"""pfp's training speed beside LeRobot's, with each one's default precision and with the same one."""

import time

import numpy as np

from benchmarks.timing import ratios, spread, time_training
from pfp.tensors.precision import cpu_gains_from_bf16

HEADER = ["Precision", "LeRobot, samples a second", "pfp", "Ratio"]


def speed_rows(overrides, batch_size, steps, rounds, time_lerobot, clock=time.perf_counter, with_bf16=True):
    """Return a table's rows, and pfp's parameter count. The two take turns of `steps` steps.

    `time_lerobot(steps, bf16)` returns the seconds that so many of its steps take.
    """
    overrides = [*overrides, f"dataloader.batch_size={batch_size}"]

    def rows_for(precision, rivals):
        their_seconds = {label: [] for label in rivals}

        def their_turn():
            for label, bf16 in rivals.items():
                their_seconds[label].append(time_lerobot(steps, bf16))

        seconds, size = time_training([*overrides, f"precision={precision}"], steps, rounds, their_turn, clock)
        pfp_rates = steps * batch_size / np.array(seconds)
        rows = []
        for label, spent in their_seconds.items():
            lerobot_rates = steps * batch_size / np.array(spent[1:])
            rows.append([label, spread(lerobot_rates, 2), spread(pfp_rates, 2), ratios(pfp_rates, lerobot_rates)])
        return rows, size

    rows, size = rows_for("fp32", {"Both fp32": False})
    if with_bf16 and cpu_gains_from_bf16():
        in_bf16, _ = rows_for("auto", {"Defaults: LeRobot fp32, pfp bf16": False, "Both bf16": True})
        rows = [*in_bf16, *rows]
    return rows, size
