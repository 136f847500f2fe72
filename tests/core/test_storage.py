import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pfp.core.errors import PfpError
from pfp.core.storage import build_once, create_new, staged


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="full"), staged(tmp_path / "file") as partial:
        partial.write_text("ne")
        raise OSError("full")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


def test_of_several_builders_one_builds(tmp_path):
    builds = []

    def build(path):
        builds.append(path)
        time.sleep(0.2)
        path.write_text("done")

    with ThreadPoolExecutor(4) as threads:
        texts = list(threads.map(lambda _: build_once(tmp_path / "entry", build).read_text(), range(4)))
    assert (len(builds), texts) == (1, ["done"] * 4)


def test_an_output_that_appears_meanwhile_is_not_replaced(tmp_path):
    def build(path):
        path.write_text("ours")
        (tmp_path / "out").write_text("theirs")

    with pytest.raises(PfpError, match="already exists"):
        create_new(tmp_path / "out", build)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "theirs"}


def test_an_output_that_cannot_be_made_is_refused_with_its_cause(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PfpError, match="working folder"):
        create_new(Path(), Path.mkdir)
    Path("notes").write_text("kept")
    with pytest.raises(PfpError, match="notes is a file"):
        create_new(Path("notes/a/b"), Path.mkdir)
