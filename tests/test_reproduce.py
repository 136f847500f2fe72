"""benchmarks/scores/reproduce.py, and the results page that it writes."""

import json
from unittest import mock

import pytest

from benchmarks.scores import reproduce
from tests.commands import ROOT, command, results, settings


def test_the_page_shows_what_was_recorded_for_every_row():
    tables = reproduce.read_tables(ROOT / "benchmarks/scores/rows.yaml")
    page = (ROOT / "docs/results.md").read_text()
    records = json.loads((ROOT / "benchmarks/scores/measured.json").read_text())
    assert reproduce.with_tables(page, tables, records) == page
    rows = reproduce.rows_of(tables)
    assert {name for name, row in rows.items() if row.get("episodes")} <= set(records) <= set(rows)


@pytest.mark.long
def test_every_rows_command_composes():
    for name, row in reproduce.rows_of(reproduce.read_tables(ROOT / "benchmarks/scores/rows.yaml")).items():
        if "train" in row:
            arguments, _ = reproduce.command_of(name, row)
            assert settings(*arguments[1:]).run_name == name


def test_a_row_follows_the_one_before_it_and_is_run_once(pusht_data, tmp_path, capsys, monkeypatch):
    quick = "rollout.max_steps=3 rollout.in_process=true"
    rows = {
        "first": {"train": f"task=pusht data_path={pusht_data} max_duration=2ba {quick}", "episodes": 1, "about": "10"},
        "second": {"after": "first", "eval": f"model.steps=1 {quick}", "episodes": 2, "about": "1"},
    }
    (tmp_path / "rows").write_text(json.dumps({"steps": {"columns": ["Steps", "Score", "Episodes"], "rows": rows}}))
    (tmp_path / "page").write_text("Before\n<!-- table steps -->\n| old |\n\nAfter\n")
    options = [f"--{name}={tmp_path / name}" for name in ("work", "rows", "records", "page")]
    ran = []

    def in_this_process(arguments, cwd, check):
        monkeypatch.chdir(cwd)
        ran.append(arguments[3])
        assert command(capsys, *arguments[3:]).code == 0

    monkeypatch.setattr(reproduce, "commit", lambda: "abc1234")
    monkeypatch.setattr(reproduce, "subprocess", mock.Mock(run=in_this_process))
    reproduce.main(["second", *options])
    reproduce.main(options)
    assert ran == ["train", "eval"]
    lines = (tmp_path / "page").read_text().splitlines()
    scored = results(tmp_path / "work/eval/second")
    assert (lines[0], lines[-1], len(lines)) == ("Before", "After", 8)
    assert lines[-3].startswith(f"| `second` | 1 | {scored['score']:.3f} (") and lines[-3].endswith("| 2 |")
    assert json.loads((tmp_path / "records").read_text())["second"]["commit"] == "abc1234"
