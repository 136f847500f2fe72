"""The README's commands, the experiments and the packaging."""

import configparser
import re
import shlex
import shutil

import numpy as np
import pytest

from tests import datasets
from tests.runs import QUICK_ROLLOUTS, ROOT, TINY, command, results, settings

SCRIPTS = {"composer train/train.py": "pfp train", "python eval/eval.py": "pfp eval"}
SMALL = {
    "train": [*TINY, *QUICK_ROLLOUTS, "max_duration=2ba", "rollout.in_process=true"],
    "eval": ["rollout.episodes=2", "rollout.max_steps=6", "rollout.in_process=true"],
    "inspect": [],
}


def test_the_readmes_commands_run_at_a_small_size(capsys, tmp_path, monkeypatch, pusht_data, arm_data):
    shutil.copytree(pusht_data, tmp_path / "pusht")
    shutil.copytree(arm_data, tmp_path / "demos.zarr")
    monkeypatch.setenv("PFP_DATA", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    readme = (ROOT / "README.md").read_text()
    for script, equivalent in SCRIPTS.items():
        readme = readme.replace(f"\n{script}", f"\n{equivalent}")
    blocks = dict(re.findall(r"```(\w+)\n(pfp .*?|import .*?)```", readme, re.DOTALL))
    for line in filter(None, blocks["sh"].splitlines()):
        _, name, *arguments = shlex.split(line, comments=True)
        outcome = command(capsys, name, *arguments, *SMALL[name])
        assert outcome.code == 0, outcome
    assert results(next(tmp_path.glob("ckpt/pusht/eval/*")))["n_episodes"] == 2

    names = {"observation": {key: values[0] for key, values in datasets.arm_episodes()[0].items()}}
    exec(blocks["python"], names)
    assert np.isfinite(names["action"]).sum() == 10


def test_the_defaults_are_lift_flow():
    assert settings("+experiment=lift_flow") == settings()


EXPERIMENTS = [file.stem for file in sorted((ROOT / "conf/experiment").glob("*.yaml"))]


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_is_named_after_its_task_or_labelled_as_a_papers(name):
    task = settings(f"+experiment={name}").task
    task = task.get("env_name", task["name"])
    is_labelled = "Score not reproduced" in (ROOT / f"conf/experiment/{name}.yaml").read_text()
    assert is_labelled if "_paper" in name else name.startswith(f"{task.lower()}_")


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_one_word_swaps_a_part_of_any_experiment(name):
    swaps = ["model=diffusion", "backbone=pointmlp", "denoiser=transformer"]
    swapped, plain = settings(f"+experiment={name}", *swaps), settings(*swaps)
    for group in ("model", "backbone", "denoiser"):
        assert set(getattr(swapped, group)) == set(getattr(plain, group))


def test_a_wheel_would_hold_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(file.parent.relative_to(ROOT).parts) for file in (ROOT / "pfp").rglob("__init__.py")}
    assert set(setup["options"]["packages"].split()) == found | {"pfp.conf"}
