"""Evaluation and fine-tuning read data by its own names and timing, and leave out what training left out."""

import json
import re
import shlex
import shutil
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.data.writing.writer import ZarrWriter, write_zarr
from tests.commands import TYPED_TINY, command

JOINTS = ["pan.pos", "lift.pos", "grip.pos"]
QUICK = ["task=real", "max_duration=2ba", "denoiser.width=16", "n_pred_steps=4", *TYPED_TINY]


@pytest.fixture(autouse=True)
def _no_plots():
    with mock.patch.multiple("pfp.evaluation.offline.report", draw_errors=mock.DEFAULT, draw_episode=mock.DEFAULT):
        yield


def record(path, seeds=range(10), order=(0, 1, 2), names=None, late=False, scales=(1, 1), failed=(), broken=()):
    """Straight moves, in which an action is the next state or, if it is `late`, the present one."""
    episodes = []
    for seed in seeds:
        start, end = np.random.default_rng(seed).uniform(0.5, 1.5, (2, 4))
        moves = np.linspace(start, end, 13)[:, order]
        episodes.append({"state": moves[:-1] * scales[0], "action": (moves[:-1] if late else moves[1:]) * scales[1]})
        if seed in broken:
            episodes[-1]["action"][3] = np.nan
    names = names or [[*JOINTS, "extra.pos"][index] for index in order]
    write_zarr(path, episodes, {"names": {"state": names, "action": names}})
    ZarrWriter(path).describe_episodes([{"success": seed not in failed} for seed in seeds])
    return path


def train(data, name, *words):
    return pfp.train([*QUICK, f"data_path={data}", f"ckpt_dir={data.parent}", f"run_name={name}", *words])


def score(model, data, *words):
    results = pfp.evaluate(model, [f"data_path={data}", f"ckpt_dir={data.parent}", *words])
    return {group: results[group] for group in ("held_out", "trained_on") if group in results}


def scored(*arguments):
    return {number for group in score(*arguments).values() for number in group["episodes"]}


def advice_of(action):
    with pytest.raises(pfp.PfpError) as refusal:
        action()
    return shlex.split(re.search(r" set (\S+?)\.?(\s|$)", str(refusal.value))[1])[0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = record(tmp_path_factory.mktemp("new_data") / "data", failed=[7], broken=[4])
    return train(data, "run", "dataset.exclude_episodes=[2,4]")


def test_joints_in_another_order_score_the_same_under_their_names(run, tmp_path):
    expected = score(run, run.parent / "data")
    assert list(expected["held_out"]["errors"]) == JOINTS and "trained_on" in expected
    assert score(run, record(tmp_path / "data", order=(2, 0, 1), failed=[7], broken=[4])) == expected


def test_other_joints_are_refused_with_advice_that_works(run, tmp_path):
    expected = score(run, record(tmp_path / "same", seeds=[20, 21]))
    renamed = record(tmp_path / "renamed", seeds=[20, 21], names=["a", "b", "c"])
    assert score(run, renamed, advice_of(lambda: score(run, renamed))) == expected

    wider = record(tmp_path / "wider", seeds=[20, 21], order=(3, 1, 0, 2))
    advice = [advice_of(lambda: score(run, wider))]
    advice.append(advice_of(lambda: score(run, wider, *advice)))
    assert score(run, wider, *advice) == expected
    with pytest.raises(pfp.PfpError, match=r"It lacks grip\.pos"):
        score(run, record(tmp_path / "narrower", seeds=[20, 21], order=(0, 1)))


@pytest.mark.parametrize(("scales", "key"), [((57, 57), "state"), ((1, 57), "action"), ((1e-3, 1e-3), "state")])
def test_other_units_are_refused_by_the_joints_name(run, tmp_path, scales, key):
    data = record(tmp_path / "data", seeds=[20, 21], scales=scales)
    with pytest.raises(pfp.PfpError, match=rf"\w+\.pos of '{key}' runs from .* guard=false"):
        score(run, data)
    assert scored(run, data, "guard=false") == {0, 1}


def test_excluded_and_failed_episodes_stay_out_wherever_they_are_unless_they_are_asked_for(run, tmp_path):
    assert scored(run, run.parent / "data") == set(range(10)) - {2, 4, 7}
    bundle = shutil.copytree(run / "final", tmp_path / "bundle")
    merged = record(tmp_path / "merged", seeds=[30, 4, 2, 7, 31], failed=[7], broken=[4])
    assert scored(bundle, merged) == {0, 4}
    assert scored(bundle, merged, "dataset.exclude_episodes=[0]", "dataset.failures=keep") == {3, 4}
    assert scored(bundle, merged, "dataset.episodes=[2]") == {2}
    lone = record(tmp_path / "lone", seeds=[2])
    assert scored(bundle, lone, advice_of(lambda: score(bundle, lone))) == {0}


def test_a_mix_excludes_from_each_dataset_its_own(tmp_path):
    first, second = (record(tmp_path / str(start), seeds=range(start, start + 5)) for start in (0, 5))
    run = train(first, "run", f"data_path=[{first},{second}]", "dataset.exclude_episodes=[null,[1]]")
    for model in (run, run / "final"):
        assert (scored(model, first), scored(model, second)) == ({0, 1, 2, 3, 4}, {0, 2, 3, 4})


def test_a_fine_tuned_run_takes_the_models_order_and_exclusions_and_continues_so(run, tmp_path, capsys):
    seeds = [2, *range(20, 26)]
    tuned = {}
    for name, order in {"same": (0, 1, 2), "other": (1, 2, 0)}.items():
        data = record(tmp_path / name / "data", seeds, order)
        train(data, "tuned", f"load_path={run}")
        tuned[name] = pfp.load(train(data, "tuned", f"load_path={run}", "max_duration=3ba")).description
    assert tuned["other"]["data"] == tuned["same"]["data"] and tuned["other"]["names"]["action"] == JOINTS
    assert tuned["other"]["data"]["training_episodes"] == 5  # Of the six others, one validates.
    assert scored(data.parent / "tuned", data) == set(range(1, 7))
    assert command(capsys, "diagnose", f"checkpoint={data.parent / 'tuned'}").code == 0

    lifted = train(data, "lifted", f"load_path={run}", "dataset.exclude_episodes=[]", "dataset.action_offset=1")
    assert scored(lifted, data) == set(range(7))


@pytest.mark.parametrize("names", [["a", "b", "c"], ["lift.pos", "wrist.pos", "grip.pos"]])
def test_fine_tuning_takes_other_names_in_their_order_only_when_asked(run, tmp_path, names):
    data = record(tmp_path / "renamed", range(20, 24), names=names)
    advice = advice_of(lambda: train(data, "a", f"load_path={run}"))
    assert pfp.load(train(data, "a", f"load_path={run}", advice)).description["names"]["action"] == names


def errors(*arguments):
    return score(*arguments)["held_out"]["errors"]["pan.pos"]


@pytest.mark.parametrize(
    ("trained_late", "typed", "on_time", "late"),
    [(True, None, 0, 1), (False, None, 0, 1), (True, 1, 0, 1), (False, 2, 2, 3)],
)
def test_each_dataset_has_its_own_offset_beside_any_lead_of_the_model(tmp_path, trained_late, typed, on_time, late):
    run = train(record(tmp_path / "data", late=trained_late), "run", f"dataset.action_offset={typed or 'null'}")
    for is_late, offset in {False: on_time, True: late}.items():
        data = record(tmp_path / str(is_late), seeds=[20, 21, 22], late=is_late)
        assert errors(run, data) == errors(run, data, f"dataset.action_offset={offset}")
        assert errors(run, data) != errors(run, data, f"dataset.action_offset={offset + 1}")


def test_an_older_run_asks_why_it_was_shifted_and_keeps_its_exclusions_by_number(tmp_path):
    run = train(record(tmp_path / "data", late=True), "run", "dataset.exclude_episodes=[2-3]")
    new = record(tmp_path / "new", seeds=[20, 21, 22])
    expected = errors(run, new)
    description = json.loads((run / "final/model.json").read_text())
    (run / "final/model.json").write_text(json.dumps({**description, "format_version": 5}))
    assert errors(run, new, advice_of(lambda: score(run, new))) == expected
    assert scored(run, record(tmp_path / "late", seeds=[20, 21, 22], late=True)) == {0, 1, 2}
    assert scored(run, tmp_path / "data") == set(range(10)) - {2, 3}
