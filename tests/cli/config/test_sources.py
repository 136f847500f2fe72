"""A user's own experiment file: its ordinary variants mean the same, and its mistakes get a short error."""

import pytest
import yaml

from tests.commands import command

BODY = "defaults:\n  - override /task: real\nn_pred_steps: 16\n"
HEADER = "# @package _global_\n"


@pytest.fixture
def compose(tmp_path, capsys):
    def compose(content, name="custom.yaml"):
        (tmp_path / "experiment").mkdir()
        (tmp_path / "experiment" / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return command(capsys, "train", "--config-dir", tmp_path, "--cfg", "job", "+experiment=custom")

    return compose


@pytest.mark.parametrize(
    "content",
    [
        HEADER + BODY,
        "---\n" + HEADER + BODY,
        "%YAML 1.1\n---\n" + HEADER + BODY + "...\n",
        "# Copyright\n\n" * 60 + HEADER + BODY,
        BODY,
        (HEADER + BODY).replace("\n", "\r\n").encode("utf-8-sig"),
        (HEADER + BODY).encode("utf-16"),
    ],
    ids=["plain", "marker", "directive", "comments", "no header", "notepad", "powershell"],
)
def test_variants_mean_the_same(compose, content):
    config = yaml.safe_load(compose(content).out)
    assert (config["n_pred_steps"], config["task"]) == (16, {"name": "real"})


def test_an_options_header_may_follow_a_marker(tmp_path, capsys):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/custom.yaml").write_text("---\n# @package _global_\nseed: 7\n")
    outcome = command(capsys, "train", "--config-dir", tmp_path, "--cfg", "job", "model=custom")
    assert yaml.safe_load(outcome.out)["seed"] == 7


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "dataset:\n\tn_points: 256\n", "line 3 is not valid YAML"),
        (HEADER + "seed: 1\nseed: 2\n", "duplicate key seed"),
        (HEADER + "obs_keys: [a, b\n", "is not valid YAML"),
        (HEADER + "seed: 1\n---\nseed: 2\n", "another document"),
        (HEADER + "- seed: 1\n", "is a list"),
        (HEADER + "12\n", "key: value"),
        (HEADER + "defaults: real\n", "`defaults` must be a list"),
        (HEADER + "defaults:\n  - override /task: {name: real}\n", "`defaults` must be a list"),
        (HEADER + "run_name: ${oops\n", "custom.yaml"),
        (HEADER.encode() + b"run_name: caf\xe9\n", "custom.yaml"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(compose, content, message):
    outcome = compose(content)
    assert outcome.code == 2 and message in outcome.err and "custom.yaml" in outcome.err
    assert len(outcome.err.splitlines()) <= 2


def test_the_other_ending_is_explained(compose):
    outcome = compose(HEADER + BODY, name="custom.yml")
    assert outcome.code == 2 and "not .yml" in outcome.err
