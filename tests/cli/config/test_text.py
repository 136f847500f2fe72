"""What a user types as a path, a name or a sentence reaches the settings unchanged."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import pfp
from pfp.cli.config.compose import compose
from pfp.cli.config.objects import build_extras
from pfp.cli.config.overrides import for_hydra, parsed
from pfp.cli.config.typed import plain_config
from pfp.runs.bundle import model_hash
from tests.commands import Killed, command
from tests.user_objects import KillAt

PIECES = ["${", "}", "${oc.env:HOME}", "${seed}", "\\", "'", '"', "[", "]", ",", " ", "é", "$", "=", "a"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), st.sampled_from(["", ".", " cup"]))
def test_any_instruction_stays_as_it_was_typed(beginning, ending):
    text = beginning + ending
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text += "."  # Quotes round the whole of it are Hydra's.
    (override,) = parsed(for_hydra("run", [f"instruction={text}"]))
    assert OmegaConf.create({"text": override.value()}).text == text


@pytest.mark.parametrize(
    ("name", "word", "expected"),
    [
        ("run", 'instruction="red" cup, and ${it', '"red" cup, and ${it'),
        ("run", r"instruction=\${a}\\${b}", r"\${a}\\${b}"),
        ("run", "instruction=[left]", "[left]"),
        ("run", "instruction='quoted ${seed}'", "quoted ${seed}"),
        ("benchmark", 'train=["data_path=${x}","obs_keys=[a]"]', ["data_path=${x}", "obs_keys=[a]"]),
        ("eval", "ranker=a,${b}", "a,${b}"),
        ("train", "data_path=[a${x},'b,${y}']", ["a${x}", "b,${y}"]),
        ("train", "data_path=[2026] demos/${x}[1]", "[2026] demos/${x}[1]"),
        ("train", "n_pred_steps=${rollout.episodes}", 10),
    ],
)
def test_text_is_not_resolved_and_other_values_are(name, word, expected):
    composed = compose(name, [word])
    typed_again = compose(name, composed.choices.overrides)  # As in the commands that pfp advises.
    assert [plain_config(each.config)[word.partition("=")[0]] for each in (composed, typed_again)] == [expected] * 2


def test_text_reaches_an_object_that_refers_to_it():
    words = ["ckpt_dir=${oc.env:HOME}", "loggers.x._target_=builtins.dict", "loggers.x.folders=[${ckpt_dir}]"]
    assert build_extras(plain_config(compose("train", words).config)).loggers["x"] == {"folders": ["${oc.env:HOME}"]}


@pytest.fixture
def tiny(arm_data, tmp_path):
    data = tmp_path / "${oc.env:HOME}.zarr"
    data.symlink_to(arm_data)
    sizes = ["obs_mode=state", "dataloader.batch_size=4", "denoiser.width=8", "validation.interval=1dur"]
    return ["task=real", f"data_path={data}", *sizes, "max_duration=4ba", "save_interval=2ba", "device=cpu"]


def test_a_run_with_symbols_in_its_name_and_paths_is_stored_and_resumed(tiny, tmp_path):
    place = [f"ckpt_dir={tmp_path}/{{rank}}#?", "run_name=${seed}"]
    with pytest.raises(Killed):
        pfp.train([*tiny, *place], callbacks=[KillAt(3)])
    run = pfp.train(place)
    assert run == tmp_path / "{rank}#?" / "${seed}"
    assert json.loads((run / "run.json").read_text())["config"]["data_path"].endswith("/${oc.env:HOME}.zarr")
    branch = pfp.train([f"resume_from={run}/ep0-ba2-rank0.pt", "run_name=b", f"ckpt_dir={tmp_path}"])
    assert model_hash(pfp.load(branch)) == model_hash(pfp.load(run))


def test_in_a_sweep_only_the_runs_name_is_resolved(tiny, tmp_path, capsys):
    words = [*tiny, "max_duration=1ba", f"ckpt_dir={tmp_path}/${{seed}}", "run_name=s${seed}", "seed=1,2"]
    assert command(capsys, "train", "-m", *words).code == 0
    assert sorted(path.parent.name for path in (tmp_path / "${seed}").glob("*/final")) == ["s1", "s2"]
