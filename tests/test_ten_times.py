"""benchmarks/speed/ten_times.py, and its table on the results page."""

import re

import pfp
from benchmarks.speed import ten_times
from benchmarks.speed.ten_times_rows import KINDS, NOT_FUNCTIONS, ROWS
from benchmarks.timing import PAGE, table_rows
from pfp.cli.main import COMMANDS


def test_every_command_and_public_function_has_a_row():
    functions = {f"pfp.{name}" for name in pfp.__all__ if name not in NOT_FUNCTIONS}
    assert {row.name for row in ROWS} == {*COMMANDS, *functions}


def test_the_page_has_every_rows_figures():
    lines = table_rows(PAGE.read_text(), ten_times.TABLE)
    assert [line[:2] for line in lines] == [[row.title, row.size] for row in ROWS]
    for row, line in zip(ROWS, lines, strict=True):
        is_measured = [bool(re.fullmatch(r"[\d.]+, [\d.]+", cell)) for cell in line[2:]]
        assert is_measured == [kind in row.kinds for kind in KINDS for _ in ("seconds", "MB")], row.title


def test_chosen_rows_are_measured_again_and_the_others_are_kept(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(re.sub(r"\d+\.\d, \d+\.\d", "99.9, 99.9", PAGE.read_text()))
    before = table_rows(page.read_text(), ten_times.TABLE)
    ten_times.main([str(tmp_path), "pfp.register", f"--page={page}"])
    (changed,) = [line for line in table_rows(page.read_text(), ten_times.TABLE) if line not in before]
    assert changed[0] == "`pfp.register`" and "99.9" not in changed[2]
    assert len(table_rows(page.read_text(), ten_times.TABLE)) == len(before)
