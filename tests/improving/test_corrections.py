"""`pfp improve` with a scripted expert, from a policy too weak to reach its goal alone."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.core import registry
from pfp.data.corrections import POLICY, interventions
from pfp.data.formats import open_episodes
from pfp.improving.corrections.corrector import Disagreement
from pfp.runs.bundle import model_hash
from pfp.runs.folder import RunFolder
from tests.commands import Killed, assert_same_run, at_step, command
from tests.improving.conftest import TRAIN


def words(ckpt, out_name, rounds=2):
    keys = [TRAIN, "takeover.steps=12", "takeover.episodes=2"]
    return ["run_name=weak", f"out_name={out_name}", f"ckpt_dir={ckpt}", f"rounds={rounds}", "episodes=3", *keys]


@pytest.fixture(scope="module")
def improved(ckpt):
    return pfp.improve(words(ckpt, "better"))


def test_the_expert_takes_over_in_as_many_failed_episodes_as_it_may(ckpt, improved):
    episodes = open_episodes(ckpt / "better/round-1.zarr")
    assert len(episodes) == 2
    for episode in range(2):
        flags = interventions(episodes, episode)
        assert (flags[0], flags[-1], np.count_nonzero(np.diff(flags))) == (False, True, 1)
        assert episodes.episode_metadata(episode)["success"]
    played = improved["rounds"][1]["played"]
    assert (played["episodes"], played["unaided_successes"], played["corrected_episodes"]) == (3, 0, 2)
    assert played["corrected_steps"] == sum(interventions(episodes, episode).sum() for episode in range(2))


def test_each_round_goes_on_from_the_last_with_all_the_data(ckpt, improved):
    first, second = (ckpt / f"better/round-{number}" for number in (1, 2))
    config = RunFolder(second).record_if_run().config
    assert (config["load_path"], config["optimizer"]["lr"]) == (str(first), 1e-4)
    assert config["data_path"][1:] == [f"{first}.zarr", f"{second}.zarr"]
    assert open_episodes(ckpt / "better/round-2.zarr").episode_metadata(0)[POLICY] == model_hash(pfp.load(first))
    assert open_episodes(ckpt / "better/round-2.zarr").read("seed", 0)[0] == 25003
    assert model_hash(pfp.load(ckpt / "better")) == model_hash(pfp.load(second))
    assert [entry["n_episodes"] for entry in improved["rounds"]] == [2, 2, 2]


def test_a_killed_moved_and_extended_improvement_ends_as_an_unbroken_one(ckpt, improved, tmp_path):
    shutil.copytree(ckpt / "weak", tmp_path / "weak")
    with at_step(2, mock.Mock(side_effect=Killed)), pytest.raises(Killed):
        pfp.improve(words(tmp_path, "killed", rounds=1))
    shutil.move(tmp_path / "killed", ckpt)
    shutil.rmtree(tmp_path / "weak")
    assert pfp.improve(words(ckpt, "killed"))["rounds"] == improved["rounds"]
    assert_same_run(ckpt / "killed/round-2", ckpt / "better/round-2")


@pytest.mark.parametrize(
    ("policy_move", "policy_grip", "strays"),
    [
        ([1, 0, 0], 1, False),
        ([0.5, 0, 0], 1, False),
        ([0, 0, 0], 1, True),
        ([1, 0.8, 0], 1, True),
        ([1, 0, 0], -1, True),
    ],
)
def test_a_policy_strays_if_it_goes_elsewhere_stands_still_or_grips_otherwise(policy_move, policy_grip, strays):
    disagrees = Disagreement(registry.build("task", {"name": "metaworld"}), np.full(4, 2.0), tolerance=0.7)
    moves = np.array([[[*policy_move, policy_grip], [1, 0, 0, 1]]] * 8, float)
    moves[:, 0, 2] = [1, -1] * 4  # Jitter.
    assert disagrees(moves, patience=4) is strays


def test_other_settings_do_not_continue_it(ckpt, improved, capsys):
    outcome = command(capsys, "improve", *words(ckpt, "better"), "takeover.patience=5")
    assert outcome.code == 2
    assert "takeover.patience" in outcome.err
    assert json.loads((ckpt / "better/improve.json").read_text()) == json.loads(json.dumps(improved))


def test_other_commands_read_its_last_round(ckpt, improved, tmp_path, capsys):
    outcome = command(capsys, "compare", f"a={ckpt}/better/source", f"b={ckpt}/better", f"out={tmp_path}/page.html")
    assert outcome.code == 0, outcome
    assert "better/round-2" in command(capsys, "report", f"runs={ckpt}/better").out
    with mock.patch("pfp.load", side_effect=Killed) as load, pytest.raises(Killed):
        command(capsys, "diagnose", "run_name=better", f"ckpt_dir={ckpt}")
    assert load.call_args.args[0] == ckpt / "better/round-2"


@pytest.fixture
def copy(ckpt, improved, tmp_path):
    (tmp_path / "weak").symlink_to(ckpt / "weak")
    return shutil.copytree(ckpt / "better", tmp_path / "better", symlinks=True)


def test_a_lost_bundle_is_published_again(ckpt, copy):
    shutil.rmtree(copy / "final")
    pfp.improve(words(copy.parent, "better"))
    assert model_hash(pfp.load(copy)) == model_hash(pfp.load(ckpt / "better"))


@pytest.mark.parametrize(
    ("rounds", "damage", "cause"),
    [
        (1, lambda folder: None, "already has 2 rounds"),
        (3, lambda folder: shutil.rmtree(folder / "round-1.zarr"), "round-1.zarr is missing"),
        (3, lambda folder: (folder / "improve.json").write_text('{"format_version": 1}'), "malformed"),
    ],
)
def test_it_is_not_continued_with_fewer_rounds_or_lost_files(copy, capsys, rounds, damage, cause):
    damage(copy)
    outcome = command(capsys, "improve", *words(copy.parent, "better", rounds))
    assert outcome.code == 2 and cause in outcome.err
    assert not (copy / "round-3.zarr").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data_path": "elsewhere"}, '"rollout.num_envs=2","data_path=PATH"]'),
        ({"dataset": {"filter_key": "a", "valid_filter_key": "b"}}, 'filter_key=null","dataset.valid_filter_key=null'),
        ({"dataset": {"columns": {"state": ["x", "y"]}}}, "pfp convert"),
        ({"trainer": {"profiler_": {"_target_": "builtins.dict"}}}, "an object as trainer.profiler_"),
    ],
)
def test_a_source_whose_settings_cannot_serve_is_refused_before_any_work(ckpt, tmp_path, capsys, change, cause):
    source = RunFolder(shutil.copytree(ckpt / "weak", tmp_path / "weak"))
    record = source.read_record()
    for key, value in change.items():
        record.config[key] = record.config[key] | value if isinstance(value, dict) else value
    source.write_record(record)
    outcome = command(capsys, "improve", *words(tmp_path, "never"))
    assert outcome.code == 2 and cause in outcome.err
    assert not (tmp_path / "never").exists()


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("out_name=weak", "is not of `pfp improve`"),
        ("out_name=weak/inside", "out_name='weak/inside'"),
        ("run_name=week", "weak"),
        ('train=["task.unfair=true","epochs=2"]', "epochs has no effect"),
        ("first_seed=49999", "kept for evaluation"),
        ('train=["load_path=other"]', "may not set load_path"),
        ('train=["model=diffusion"]', "may not choose model"),
        ('train=["rollout.final_episodes=2","rollout.first_seed=25001"]', "both learnt from and scored"),
        ('train=["optimizer.nothing=1"]', "nothing"),
        ("residual.scale=1", "not for method=corrections"),
        ("seconds=5", "it is for robot="),
        ("robot=sim", "teleop="),
    ],
)
def test_mistakes_are_refused_before_any_work(ckpt, capsys, word, cause):
    others = [other for other in words(ckpt, "never") if other.partition("=")[0] != word.partition("=")[0]]
    outcome = command(capsys, "improve", *others, word)
    assert outcome.code == 2
    assert cause in outcome.err
    assert not (ckpt / "never").exists()
