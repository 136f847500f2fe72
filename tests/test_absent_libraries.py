"""What works, and what is refused, where the libraries of videos and of other formats are not installed."""

import sys

import h5py
import hdf5plugin
import numpy as np
import pytest

import pfp
from pfp.testing.model import synthetic_episodes
from pfp.training.job import load_job
from tests import datasets
from tests.commands import ROOT, TYPED_TINY, command, execute, results, settings

ABSENT = ("av", "imagecodecs", "hdf5plugin", "h5py", "pyarrow", "pooch", "lance")


def test_training_from_a_zarr_and_rollouts_need_none_of_them(pusht_data, tmp_path):
    # Python runs this file as it starts, in the simulators' workers too.
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({ABSENT}))\n")
    words = ["task=pusht", f"data_path={pusht_data}", "max_duration=2ba", f"ckpt_dir={tmp_path}", "run_name=run"]
    words += ["rollout.episodes=1", "rollout.final_episodes=1", "rollout.max_steps=3", *TYPED_TINY]
    program = f"""
import os, pfp, pfp.tasks.collect, pfp.data.writing.copying
try:
    pfp.train({words})
except pfp.PfpError as error:
    print(error, "Run folder:", os.path.exists("{tmp_path}/run"))
pfp.train([*{words}, "rollout.videos=0"])
"""
    done = execute("python", "-c", program, env={"PYTHONPATH": f"{tmp_path}:{ROOT}"})
    assert "Filming episodes needs the package av" in done.stdout and "videos=0. Run folder: False" in done.stdout
    assert results(tmp_path / "run/rollouts/final")["n_episodes"] == 1


def test_a_run_that_will_cache_jpegs_is_refused_before_it_is_built(tmp_path, monkeypatch):
    data = datasets.write(tmp_path / "data", synthetic_episodes())
    words = ["task=real", f"data_path={data}", "obs_keys=[robot_state,front]"]
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(pfp.PfpError, match=r"needs the package imagecodecs.*dataset\.compress=false"):
        load_job(settings(*words, "dataset.compress=true"))
    load_job(settings(*words, "dataset.compress=false"))


@pytest.mark.parametrize(("library", "name"), [("h5py", "stable_worldmodel.h5"), ("pyarrow", "lerobot_v3.0_h264")])
def test_a_dataset_that_needs_one_names_it(monkeypatch, capsys, tmp_path, library, name):
    monkeypatch.setitem(sys.modules, library, None)
    outcome = command(capsys, "inspect", f"data_path={ROOT / 'tests/fixtures' / name}", f"out={tmp_path / 'out'}")
    assert outcome.code == 2 and f"pip install {library}" in outcome.err


def test_a_lance_table_names_the_package_as_pip_knows_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "lance", None)
    with pytest.raises(pfp.PfpError, match="pip install pylance"):
        pfp.open_episodes(ROOT / "tests/fixtures/stable_worldmodel_layouts/jpeg.lance")


def test_only_a_file_with_its_filters_needs_hdf5plugin(tmp_path, monkeypatch):
    for name, options in {"plain": {"compression": "gzip"}, "blosc": hdf5plugin.Blosc()}.items():
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["ep_len"] = [4]
            file["ep_offset"] = [0]
            file.create_dataset("action", data=np.ones((4, 2)), **options)
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    monkeypatch.setattr(h5py.h5z, "filter_avail", lambda number: number != hdf5plugin.BLOSC_ID)
    assert pfp.open_episodes(tmp_path / "plain.h5").read("action", 0).sum() == 8
    with pytest.raises(pfp.PfpError, match="needs the package hdf5plugin"):
        pfp.open_episodes(tmp_path / "blosc.h5")
