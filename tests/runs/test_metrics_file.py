"""Readers of `metrics.jsonl` hold a bounded part of it."""

import json
import tracemalloc

import numpy as np
import pytest

from pfp.reporting.runs import Run
from pfp.runs.metrics_file import FILE, Curve, merge_into_row, read_curves, read_rows


def write(path, steps):
    rows = ({"step": step, "loss/train/total": 1 / step, "rollout/score": 0.5, "format_version": 1} for step in steps)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("count", [1, 400, 401, 3333])
def test_a_curve_keeps_exact_figures_and_the_means_of_equal_bins(count):
    values = np.random.default_rng(0).normal(size=count)
    curve = Curve()
    for step, value in enumerate(values):
        curve.add(step, value)
    assert (len(curve), curve.least, curve.greatest) == (count, values.min(), values.max())
    assert list(curve.last_ten) == values[-10:].tolist()
    bins = np.split(np.arange(count), range(0, count, {1: 1, 400: 1, 401: 2, 3333: 16}[count]))[1:]
    np.testing.assert_allclose(curve.points(), np.transpose([(steps.mean(), values[steps].mean()) for steps in bins]))


@pytest.mark.parametrize(
    "read",
    [lambda file: Run(file.parent, None).curves, lambda file: merge_into_row(file, 10**6, {"grid/score": 1.0})],
    ids=["report", "merge"],
)
def test_memory_does_not_grow_with_the_run(tmp_path, read):
    file = write(tmp_path / FILE, range(1, 12_000))
    tracemalloc.start()
    try:
        read(file)
        assert tracemalloc.get_traced_memory()[1] < 350_000  # Holding one series alone would take 1 MB.
    finally:
        tracemalloc.stop()


def test_a_merge_keeps_the_order_of_steps_and_writes_only_what_is_new(tmp_path):
    file = write(tmp_path / FILE, [1, 2, 4])
    assert [merge_into_row(file, step, {"grid/score": step}) for step in (2, 3, 2)] == [True, True, False]
    assert [(row["step"], len(row)) for row in read_rows(file)] == [(1, 4), (2, 5), (3, 3), (4, 4)]
    assert list(read_curves(file, ("grid/",))["grid/score"].last_ten) == [2, 3]
