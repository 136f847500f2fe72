"""A stored trial in `pfp compare` and `pfp report`."""

import csv
import json

import pytest
import scipy

from tests.commands import ROOT, command

ODD = "=<b>a|b"


def write_trial(folder, starts=9, **changes):
    """`new` wins every start, and has just been given the next."""
    episodes = [
        {"start": start, "policy": policy, "outcome": outcome}
        for start in range(starts)
        for policy, outcome in ((ODD, "failure"), ("new", "success"))
    ]
    record = {
        "format_version": 1,
        "name": folder.name,
        "policies": {ODD: "0", "new": "1"},
        "conditions": {"robot": "arm"},
        "seed": 0,
        "starts": 60,
        "stop_early": True,
        "episodes": [*episodes, {"start": starts, "policy": "new", "outcome": None, "stopped_by": "hidden"}],
    }
    folder.mkdir()
    (folder / "trial.json").write_text(json.dumps(record | changes))
    return folder


def test_compare_gives_the_sequential_figures_and_keeps_names_as_text(tmp_path, capsys):
    outcome = command(capsys, "compare", f"trial={write_trial(tmp_path / 't')}", f"out={tmp_path}/page.html")
    p_value = 2 / scipy.stats.beta(4, 3).expect(lambda stake: (1 + stake) ** 9)  # McNemar's is 0.0039.
    page = (tmp_path / "page.html").read_text()
    for shown in (outcome.out, page):
        assert all(text in shown for text in ("The better policy is new.", "stopped early", f"{p_value:.2g}", "9 of 9"))
    assert "&lt;b&gt;a|b" in page and ODD not in page and "hidden" not in page


def test_report_tabulates_trials_beside_runs_or_alone(tmp_path, capsys):
    for name, starts in {"t0": 0, "t3": 3, "t9": 9}.items():
        write_trial(tmp_path / name, starts)
    both = f"runs=[{tmp_path}/t*,{ROOT}/tests/fixtures/release_1/run]"
    assert "Leaving out the trial 't0'" in command(capsys, "report", both, f"out={tmp_path}/all").out
    assert len(list(tmp_path.glob("all/report.*"))) == len(list(tmp_path.glob("all/trials.*"))) == 3
    rows = list(csv.DictReader((tmp_path / "all/trials.csv").read_text().splitlines()))
    assert [(row["status"], row["a"], row["b_successes"], float(row["low"]) > 0) for row in rows] == [
        ("unfinished", f"'{ODD}", "3", False),
        ("stopped early", f"'{ODD}", "9", True),
    ]
    assert r"\textless{}b\textgreater{}a" in (tmp_path / "all/trials.tex").read_text()
    assert "cannot hold both" in command(capsys, "report", both, f"out={tmp_path}/all.csv").err
    assert command(capsys, "report", f"runs={tmp_path}/t9", f"out={tmp_path}/one.md").code == 0
    assert r"| t9 | stopped early | 9 | =\<b\>a\|b | new | 0 | 9 | +1.000 |" in (tmp_path / "one.md").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "If a newer pfp wrote it"),
        ({"episodes": [{"start": 0, "policy": "new", "outcome": "good"}]}, "malformed at episodes.0.outcome"),
        ({"episodes": [{"start": 0, "policy": "new", "outcome": "success"}] * 2}, "must play each start once"),
        ({"episodes": []}, "no start has been played"),
    ],
)
def test_a_file_that_shows_nothing_is_refused(tmp_path, capsys, changes, message):
    assert message in command(capsys, "compare", f"trial={write_trial(tmp_path / 't', **changes)}").err


def test_a_trial_is_no_side(tmp_path, capsys):
    trial = write_trial(tmp_path / "t")
    assert f"pfp compare trial={trial}" in command(capsys, "compare", f"a={trial}", f"b={trial}").err
    assert "Pass a= and b=, or else trial=" in command(capsys, "compare", f"a={trial}").err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": -1}, "at seed"),
        ({"note": "a loose cable"}, "at note: a trial has no such key"),
        ({"episodes": [{"start": 0, "policy": "new", "outcom": "success"}]}, "at episodes.0.outcom: a trial has no"),
    ],
)
def test_an_edit_that_would_be_lost_or_cannot_be_played_is_refused(tmp_path, capsys, changes, message):
    assert message in command(capsys, "report", f"runs={write_trial(tmp_path / 't', **changes)}").err


def test_a_trial_that_is_named_by_its_folder_and_by_its_file_is_listed_once(tmp_path, capsys):
    folder = write_trial(tmp_path / "t")
    assert command(capsys, "report", f"runs=[{folder},{folder}/trial.json]").out.count("stopped early") == 1
