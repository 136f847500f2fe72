"""`pfp.train` and `pfp.evaluate`, as other programs call them."""

import json
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import hydra
import nbformat
import pytest
from composer.core import Callback
from nbclient import NotebookClient

import pfp
from tests.commands import ROOT, execute, metrics

# It has no main guard, and starts simulators and loaders in processes of their own.
SCRIPT = """
import logging, os, random, signal, sys
import pfp

print("script started")
signal.signal(signal.SIGTERM, lambda *_: None)
logging.basicConfig(level=logging.ERROR)

def surroundings():
    loggers = [logging.getLogger(name) for name in ("", "pfp")]
    logs = [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers]
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return logs, handlers, os.getcwd(), list(sys.argv), random.getstate(), sys.excepthook

before = surroundings()
options = ["task=pusht", "data_path=" + sys.argv[1], "max_duration=2ba", "dataloader.batch_size=4"]
rollouts = ["rollout.episodes=1", "rollout.max_steps=3", "rollout.num_envs=1"]
first = pfp.train([*options, "rollout.episodes=0", "dataloader.num_workers=1", "run_name=first"])
second = pfp.train([*options, "rollout.episodes=0", "run_name=second"])
results = [pfp.evaluate(run, rollouts) for run in (first, second)]
assert results[0]["episodes"] == results[1]["episodes"] and results[0]["n_episodes"] == 1
assert surroundings() == before
print(first)
"""


@pytest.fixture
def tiny(arm_data, tmp_path):
    data = ["task=real", f"data_path={arm_data}", "obs_mode=state", "dataloader.batch_size=4"]
    return [*data, "max_duration=4ba", "validation.interval=1dur", "save_interval=1dur", f"ckpt_dir={tmp_path}"]


@pytest.mark.long
def test_they_work_twice_in_a_script_without_a_main_guard_and_leave_it_as_it_was(pusht_data, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = execute("python", "script.py", pusht_data, cwd=tmp_path).stdout
    assert printed.count("script started") == 1 and printed.splitlines()[-1] == str(tmp_path / "ckpt/first")


def test_mistakes_raise_and_never_exit(tiny, tmp_path):
    for overrides, message in [
        (["sed=1"], "Did you mean 'seed'"),
        ("seed=1", "list of texts"),
        (["-m"], "Cannot read"),
    ]:
        with pytest.raises(pfp.PfpError, match=message):
            pfp.train(overrides)
    with pytest.raises(pfp.PfpError, match="There is no run, bundle or checkpoint"):
        pfp.evaluate(tmp_path / "absent")


def test_a_signal_saves_and_raises(tiny):
    class Interrupts(Callback):
        def batch_start(self, state, logger):
            if state.timestamp.batch == 1:
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(pfp.Interrupted, match="Saved at step 2"):
        pfp.train([*tiny, "run_name=run"], callbacks=[Interrupts()])


def test_they_work_in_a_thread_and_beside_the_callers_own_hydra(tiny, arm_data, tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/train.yaml").write_text("of_the_caller: 1\n")
    with hydra.initialize_config_dir(str(tmp_path / "conf"), version_base=None), ThreadPoolExecutor(1) as thread:
        run = thread.submit(pfp.train, tiny).result()
        assert hydra.compose("train") == {"of_the_caller": 1}
    assert len(metrics(run)) == 4

    errors = pfp.evaluate(run, [f"data_path={arm_data}", f"out={tmp_path}/errors", "dataset.max_episodes=1"])
    assert errors == json.loads((tmp_path / "errors/action_errors.json").read_text())


@pytest.mark.long
def test_the_example_notebook_trains_evaluates_plots_and_shows_a_video(pusht_data, tmp_path, monkeypatch):
    shutil.copytree(pusht_data, tmp_path / "data/pusht")
    monkeypatch.setenv("PFP_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("PATH", str(ROOT.joinpath(sys.executable).parent), prepend=":")
    notebook = nbformat.read(ROOT / "docs/example.ipynb", as_version=4)
    (sizes,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    sizes.source = "STEPS = 2\nEPISODES = 1"
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    shown = [output["data"] for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    assert any("image/png" in data for data in shown)
    assert any("data:video/mp4;base64" in data.get("text/html", "") for data in shown)
