"""A run starts its simulators once, and leaves none behind."""

import multiprocessing
from contextlib import nullcontext

import pytest

from pfp.training.callbacks import rollouts
from tests.commands import train


@pytest.mark.parametrize("crashes", [False, True])
def test_a_run_keeps_its_workers_until_it_ends(base, tmp_path, monkeypatch, crashes):
    write_results = rollouts.write_results
    workers = []

    def note_workers(*arguments, **options):
        workers.append([process.pid for process in multiprocessing.active_children()])
        if crashes and len(workers) == 2:
            raise ZeroDivisionError
        return write_results(*arguments, **options)

    monkeypatch.setattr(rollouts, "write_results", note_workers)
    with pytest.raises(ZeroDivisionError) if crashes else nullcontext():
        train(tmp_path / "run", *base, "max_duration=10ba", "rollout.in_process=false", "rollout.num_envs=1")
    assert len(workers[0]) == 1 and workers == [workers[0]] * (2 if crashes else 3)
    assert multiprocessing.active_children() == []
