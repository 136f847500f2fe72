"""The experiments and the packaging."""

import configparser

import pytest

from pfp.cli.config.choices import shipped_files
from tests.commands import ROOT, settings


def test_lift_flow_is_the_defaults_with_two_steps():
    assert settings("+experiment=lift_flow") == settings("model.steps=2")


EXPERIMENTS = [file.stem for file in sorted((ROOT / "conf/experiment").glob("*.yaml"))]


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_is_named_after_its_task_or_labelled_as_a_papers(name):
    task = settings(f"+experiment={name}").task
    task = {"metaworld": "mt10"}.get(task["name"]) or task.get("env_name", task["name"])
    is_labelled = "Score not reproduced" in (ROOT / f"conf/experiment/{name}.yaml").read_text()
    assert is_labelled if "_paper" in name else name.startswith(task.lower().removesuffix("_pose") + "_")


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.slow
def test_one_word_swaps_a_part_of_any_experiment(name):
    swaps = ["model=diffusion", "backbone=pointmlp", "denoiser=unet", "planner=random"]
    swapped = settings(f"+experiment={name}", *swaps)
    plain = settings(*swaps)
    for group in ("model", "backbone", "denoiser", "planner"):
        assert set(getattr(swapped, group)) == set(getattr(plain, group))


def test_a_wheel_would_hold_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(file.parent.relative_to(ROOT).parts) for file in (ROOT / "pfp").rglob("__init__.py")}
    assert set(setup["options"]["packages"].split()) == found | {"pfp.conf"}


def test_the_list_of_shipped_configs_is_whole():
    found = {file.relative_to(ROOT / "conf").with_suffix("").as_posix() for file in (ROOT / "conf").rglob("*.yaml")}
    assert set(shipped_files()) == found
