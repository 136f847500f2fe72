"""A column's name may hold dots and other symbols, in every key that ends in one."""

import numpy as np
import pytest
import yaml

import pfp
from pfp.cli.config.column_keys import BY_COLUMN
from pfp.cli.config.compose import compose
from pfp.cli.config.sources import CONF
from pfp.cli.config.typed import plain_config
from pfp.testing import WorldModelContract
from tests import datasets
from tests.commands import TYPED_TINY, command, prepared

NAMES = ["action", "action.gripper", "observation.state", "obs/left arm", "3d.épaule"]


@pytest.mark.parametrize("name", ["train", "eval", "check", "convert", "inspect", "label"])
@pytest.mark.parametrize("order", [1, -1])
def test_any_name_is_one_key_though_another_begins_it(name, order):
    columns = {column: f"stored.{number}" for number, column in enumerate(NAMES)}
    composed = compose(name, [f"dataset.columns.{new}={old}" for new, old in columns.items()][::order])
    assert plain_config(composed.config)["dataset"]["columns"] == columns
    assert composed.typed.values == {f"dataset.columns.{new}": old for new, old in columns.items()}


def test_every_open_section_of_the_data_is_by_column():
    dataset = yaml.safe_load((CONF / "data.yaml").read_text())["dataset"]
    assert {f"dataset.{key}" for key, value in dataset.items() if value == {}} <= set(BY_COLUMN)


@pytest.mark.parametrize("written", ["{observation.state: a, obs.x: b}", "{observation: {state: a}, obs: {x: b}}"])
def test_a_file_may_nest_a_name_and_the_command_line_goes_over_it(capsys, tmp_path, written):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/dotted.yaml").write_text(f"dataset:\n  columns: {written}\n")
    episodes = [{**dict.fromkeys("abc", episode["state"]), **episode} for episode in moves()]
    data = datasets.write(tmp_path / "data", episodes)
    words = ["task=real", f"data_path={data}", "backbone=state", "obs_keys=[observation.state,obs.x]", *TYPED_TINY]
    words += [f"ckpt_dir={tmp_path}", "run_name=run", "--config-dir", tmp_path]
    words = ["train", "+experiment=dotted", "dataset.columns.obs.x=c", "max_duration=1ba", *words]
    assert command(capsys, *words).code == 0
    assert pfp.load(tmp_path / "run").description["columns"] == {"observation.state": "a", "obs.x": "c"}
    assert "obs.x: c" in command(capsys, *words, "--cfg", "job").out


def moves():
    generator = np.random.default_rng(0)
    return [dict(zip(("state", "action"), generator.normal(size=(2, 12, 2)), strict=True)) for _ in range(4)]


def test_a_run_continues_with_or_without_the_key_and_refuses_another_value(tmp_path):
    data = datasets.write(tmp_path / "data", moves())
    words = ["task=real", f"data_path={data}", "backbone=state", f"ckpt_dir={tmp_path}", "run_name=run", *TYPED_TINY]
    renaming = ["dataset.columns.observation.state=state", "obs_keys=[observation.state]"]
    pfp.train([*words, *renaming, "max_duration=1ba"])
    pfp.train([*words, *renaming, "max_duration=2ba"])
    assert pfp.load(pfp.train([*words, "max_duration=3ba"])).spec.keys == ("observation.state",)
    with pytest.raises(pfp.PfpError, match=r"dataset\.columns\.observation\.state: was"):
        pfp.train([*words, "dataset.columns.observation.state=[state]", "max_duration=4ba"])


def test_a_models_setting_by_column(tmp_path):
    data = datasets.write(tmp_path / "data", WorldModelContract.episodes())
    sizes = {"arm.state": 5, "arm.state.xy": 3, "arm/z": 2}
    words = ["task=real", f"data_path={data}", "model=dino_wm", "backbone=cnn", "model.random_encoder=true"]
    words += [f"dataset.columns.{name}='robot_state[0:{size}]'" for name, size in sizes.items()]
    words += [f"+model.embedding_sizes.{name}={size}" for name, size in sizes.items()]
    model, _ = prepared([*words, f"obs_keys=[front,{','.join(sizes)}]", "model.use_decoder=false"])
    assert sizes.items() <= model.embedders.sizes.items()
