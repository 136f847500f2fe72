"""What a policy imitates of episodes in which an operator took over. A step's action is its number."""

from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.core.errors import PfpError
from pfp.data.checks.sensor_stats import recorded_stats
from pfp.tasks.loading import TaskData
from tests.commands import command, settings
from tests.recordings import Take, add_column, write_lerobot

WINDOW = ["task=real", "n_obs_steps=2", "n_pred_steps=3", "dataset.train_fraction=1", "dataset.action_offset=0"]
WINDOW += ["dataset.trim_idle=false"]
UNWEIGHTED = "dataset.corrections.share=0"


def record(path, *episodes, flag=bool):
    """An episode is a letter a step, of which `o` is the operator's and `d` has no flag, and ! if it failed."""
    with pfp.Recorder(path, 10) as recorder:
        for number, letters in enumerate(episodes):
            for step, letter in enumerate(letters.rstrip("!")):
                columns = {} if letter == "d" else {"intervention": np.array(flag(letter == "o"))}
                recorder.add(
                    {"state": np.array([np.sin(step), number], np.float32), **columns}, np.array([float(step)])
                )
            recorder.end_episode(success=not letters.endswith("!"))
    return path


def split(paths, *overrides, earlier_actions=False, **keywords):
    data = TaskData.open(settings(*WINDOW, f"data_path={paths}", *overrides), **keywords)
    spec = data.infer_spec()
    return data.split(replace(spec, earlier_actions=earlier_actions))


def everything(data):
    return data.train.gather(np.arange(len(data.train)), np.arange(len(data.train)))


def chunks(batch):
    """By step, the targets that count."""
    rows = zip(batch["step"], batch["action"][..., 0], batch["recorded"], strict=True)
    return {int(step): actions[recorded].tolist() for step, actions, recorded in rows}


def test_the_steps_that_led_to_a_correction_are_left_out_and_no_chunk_crosses_a_handover(tmp_path):
    batch = everything(split(record(tmp_path / "a", "pppppoooopp"), UNWEIGHTED))
    assert chunks(batch) == {0: [0, 1], 1: [1], 5: [5, 6, 7], 6: [6, 7, 8], 7: [7, 8], 8: [8], 9: [9, 10], 10: [10]}
    assert batch["action"][batch["step"] == 7].ravel().tolist() == [7, 8, 8]
    np.testing.assert_allclose(batch["obs/state"][batch["step"] == 5][0, :, 0], np.sin([4, 5]), rtol=1e-6)
    assert not any("intervention" in name for name in batch)


@pytest.mark.parametrize(
    ("episode", "overrides", "steps"),
    [
        ("pppppoopp", ["dataset.corrections.lead_steps=1"], [0, 1, 2, 3, 5, 6, 7, 8]),
        ("pppppoopp", ["dataset.corrections.policy_steps=skip"], [5, 6]),
        ("pppppoopp!", [], [5, 6]),
        ("pppppoopp!", ["dataset.failures=keep"], [0, 1, 5, 6, 7, 8]),
        ("ooppoopp", [], [0, 1, 4, 5, 6, 7]),
        ("pppppoopp", ["dataset.action_offset=1"], [0, 4, 5, 6, 7, 8]),
        ("pppppoopp", ["dataset.corrections.share=null"], list(range(9))),
    ],
)
def test_which_steps_are_imitated(tmp_path, episode, overrides, steps):
    assert everything(split(record(tmp_path / "a", episode), UNWEIGHTED, *overrides))["step"].tolist() == steps


def test_a_failure_is_kept_only_for_its_corrections(tmp_path):
    batch = everything(split(record(tmp_path / "a", "pppp!", "pppp", "ppoo!"), UNWEIGHTED))
    assert Counter(batch["episode"].tolist()) == {1: 4, 2: 2}


def test_a_model_that_does_not_imitate_learns_from_every_step(tmp_path):
    assert len(split(record(tmp_path / "a", "pppppoopp"), imitates=False).train) == 9


def test_an_earlier_frame_is_not_trained_on_the_other_side_of_a_handover(tmp_path):
    batch = everything(split(record(tmp_path / "a", "ppooo"), UNWEIGHTED, earlier_actions=True))
    assert batch["earlier_recorded"].ravel().tolist() == [False, True, True]


@pytest.mark.parametrize(("demonstrated", "corrected", "expected"), [(30, 8, 30), (100, 4, 40), (6, 12, 12)])
def test_corrections_fill_half_of_a_mix_but_are_never_thinned_nor_taken_over_ten_times(
    tmp_path, demonstrated, corrected, expected
):
    paths = f"[{record(tmp_path / 'a', 'd' * demonstrated)},{record(tmp_path / 'b', 'pp' + 'o' * corrected)}]"
    batch = everything(split(paths))
    assert Counter(batch["dataset"].tolist()) == {0: demonstrated, 1: expected}
    assert np.ptp(np.bincount(batch["step"][batch["dataset"] == 1])[2:]) <= 1


def test_lerobots_column_is_read_by_default(tmp_path):
    path = write_lerobot(tmp_path, [Take(0)])
    add_column(path, "intervention", lambda number: (np.arange(12) >= 8)[:, None])
    assert everything(split(path, UNWEIGHTED))["step"].tolist() == [0, 1, 2, 3, 4, 8, 9, 10, 11]


def test_another_operator_in_the_same_steps_is_other_data(tmp_path):
    fingerprints = {split(record(tmp_path / name, name)).fingerprint for name in ("ppppoo", "pppppo")}
    assert len(fingerprints) == 2


@pytest.mark.parametrize("flag", [lambda acts: 0.5 * acts, lambda acts: [acts, acts]])
def test_a_column_of_that_name_with_another_meaning_is_refused_with_advice_that_works(tmp_path, flag):
    path = record(tmp_path / "a", "ppoo", flag=flag)
    with pytest.raises(PfpError, match=r"true or false at each step.*corrections\.share=null"):
        split(path)
    assert len(split(path, "dataset.corrections.share=null").train) == 4


def test_nothing_to_imitate_is_refused(tmp_path):
    with pytest.raises(PfpError, match="has a correction"):
        split(record(tmp_path / "a", "pppp"), "dataset.corrections.policy_steps=skip")


@pytest.mark.parametrize("corrected", range(3))
def test_the_only_corrected_episode_is_never_held_out(tmp_path, corrected):
    episodes = ["p" * (6 + number) + "oo" * (number == corrected) + "ppp" * number for number in range(3)]
    data = split(record(tmp_path / "a", *episodes), "dataset.train_fraction=0.9")
    assert corrected in data.train.parts[0].episodes and data.valid.n_episodes == 1


@pytest.mark.parametrize("seed", range(3))
def test_an_episode_of_which_nothing_is_imitated_is_not_held_out(tmp_path, seed):
    path = record(tmp_path / "a", "p" * 6, "p" * 7, "p" * 8, "ppoo", "pppoo")
    keys = ["dataset.train_fraction=0.9", f"dataset.split_seed={seed}", "dataset.corrections.policy_steps=skip"]
    assert len(split(path, *keys).valid) == 2


def test_the_share_that_is_printed_allows_for_the_datasets_weights(tmp_path, caplog):
    caplog.set_level("INFO")
    split(f"[{record(tmp_path / 'a', 'd' * 8)},{record(tmp_path / 'b', 'o' * 4)}]", "dataset.weights=[9,1]")
    assert "make 10% of an epoch" in caplog.text


def test_a_column_of_another_name_may_be_in_only_some_datasets(tmp_path):
    corrected = add_column(write_lerobot(tmp_path / "b", [Take(1)]), "human", lambda number: np.arange(12) >= 8)
    paths = f"[{write_lerobot(tmp_path / 'a', [Take(0)])},{corrected}]"
    assert split(paths, UNWEIGHTED, "dataset.columns.intervention=human").train.sizes == [12, 9]
    with pytest.raises(PfpError, match="no column 'humans'"):
        split(paths, "dataset.columns.intervention=humans")


@pytest.mark.parametrize(("episodes", "numbers"), [(["ppoo", "ooo", "pppp"], [0, 2]), (["ooo", "oooo"], [0, 1])])
def test_a_robot_is_not_sent_to_where_a_correction_began_if_another_start_is_known(tmp_path, episodes, numbers):
    windows = split(record(tmp_path / "a", *episodes)).train
    starts = recorded_stats(windows, windows.parts[0].spec, whole_actions=False)["starts"]
    assert [number for _, number in starts["state"]] == numbers


def test_inspect_draws_the_imitated_steps_where_they_lie(tmp_path, capsys):
    keys = [f"data_path={record(tmp_path / 'a', 'pppp', 'pppoopp')}", "dataset.corrections.policy_steps=skip"]
    with mock.patch("pfp.diagnostics.inspection.draw_traces") as draw:
        assert command(capsys, "inspect", *WINDOW, *keys, f"out={tmp_path}/out").code == 0
    (trace,) = draw.call_args.args[0]
    assert trace.steps.tolist() == [3, 4]


@pytest.mark.parametrize(
    ("episode", "keys", "reason"),
    [("dddd", [], "no dataset has the column"), ("ppoo", ["dataset.corrections.share=null"], "share is null")],
)
def test_a_key_without_an_effect_is_refused(tmp_path, capsys, episode, keys, reason):
    keys = [*keys, f"data_path={record(tmp_path / 'a', episode)}", "dataset.corrections.lead_steps=2"]
    assert reason in command(capsys, "inspect", *WINDOW, *keys, f"out={tmp_path}/out").err
