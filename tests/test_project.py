"""The experiments and the packaging."""

import re
import shutil

import pytest
import yaml

from pfp.cli.config.compose import compose
from pfp.cli.config.sources import is_shipped
from tests.commands import ROOT, execute, settings


def test_can_flow_and_aloha_flow_are_the_general_recipe():
    assert settings("+experiment=can_flow") == settings("task=can")
    assert settings("+experiment=aloha_flow") == settings("task=aloha", "obs_mode=rgb")


EXPERIMENTS = [file.stem for file in sorted((ROOT / "conf/experiment").glob("*.yaml"))]


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_is_named_after_its_task_or_labelled_as_a_papers(name):
    task = settings(f"+experiment={name}").task
    task = {"metaworld": "mt10"}.get(task["name"]) or task.get("env_name", task["name"])
    is_labelled = "Score not reproduced" in (ROOT / f"conf/experiment/{name}.yaml").read_text()
    assert is_labelled if "_paper" in name else name.startswith(task.lower().removesuffix("_pose") + "_")


@pytest.mark.parametrize("heading", ["Would a score compare?", "What a run needs"])
def test_the_papers_tables_name_each_of_their_experiments_once(heading):
    section = (ROOT / "docs/papers.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    first_cells = "".join(re.findall(r"^\|[^|]*", section, re.MULTILINE))
    assert sorted(re.findall(r"`(\w+)`", first_cells)) == sorted(name for name in EXPERIMENTS if "_paper" in name)


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.long
def test_one_word_swaps_a_part_of_any_experiment(name):
    swaps = ["model=diffusion", "backbone=pointmlp", "denoiser=unet", "planner=random"]
    swapped = settings(f"+experiment={name}", *swaps)
    plain = settings(*swaps)
    for group in ("model", "backbone", "denoiser", "planner"):
        assert set(getattr(swapped, group)) == set(getattr(plain, group))


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_reads_by_itself_or_varies_a_papers(name):
    defaults = yaml.safe_load((ROOT / f"conf/experiment/{name}.yaml").read_text())["defaults"]
    assert all("_paper" in entry and "_paper" in name for entry in defaults if isinstance(entry, str))


def test_an_experiments_keys_for_an_option_go_with_it_and_its_others_stay(tmp_path):
    tuned = settings("+experiment=blockpush_vqbet")
    assert (tuned.model["width"], tuned.model["features"]) == (64, "blockpush_nearness")
    assert settings("+experiment=blockpush_vqbet", "model.width=32").model["width"] == 32

    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("defaults:\n  - blockpush_vqbet\n  - override /model: act\n")
    typed = compose("train", ["+experiment=blockpush_vqbet", "model=act"])
    inherited = compose("train", ["+experiment=mine"], str(tmp_path))
    for model in (typed.config.model, inherited.config.model):
        assert (model.width, model.features) == (96, "blockpush_nearness")


def test_an_experiments_keys_do_not_count_as_the_users():
    composed = compose("train", ["+experiment=blockpush_vqbet"])
    assert (composed.choices.file_keys, composed.choices.options["model"]) == ({}, "vqbet")


@pytest.mark.slow
def test_a_build_holds_every_file(tmp_path):
    for folder in ("pfp", "conf"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("setup.cfg", "README.md"):
        shutil.copy(ROOT / file, tmp_path)
    execute("python", "-c", "import setuptools; setuptools.setup()", "build_py", "-d", "built", cwd=tmp_path)

    def files_in(folder, prefix=""):
        return {f"{prefix}{file.relative_to(folder)}" for file in folder.rglob("*") if file.is_file()}

    assert files_in(tmp_path / "built/pfp") == files_in(tmp_path / "pfp") | files_in(tmp_path / "conf", "conf/")


def test_each_shipped_config_names_itself():
    names = [file.relative_to(ROOT / "conf").with_suffix("").as_posix() for file in (ROOT / "conf").rglob("*.yaml")]
    assert [name for name in names if not is_shipped(name)] == []


def test_a_copy_of_a_shipped_config_is_the_users(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "conf/experiment", tmp_path / "experiment")
    shutil.copy(tmp_path / "experiment/lift_flow.yaml", tmp_path / "experiment/lift.yaml")
    monkeypatch.setattr("pfp.cli.config.sources.CONF", tmp_path)
    assert (is_shipped("experiment/lift_flow"), is_shipped("experiment/lift")) == (True, False)
