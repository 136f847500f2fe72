"""`pfp report` and `pfp compare`, of runs without a simulator."""

import csv
import json
import re
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import pfp
from tests.commands import command
from tests.joints import NAMES, record_joints, train_on_joints
from tests.reporting.test_commands import Page


@pytest.fixture(scope="module", autouse=True)
def _no_plots():
    with mock.patch("pfp.evaluation.small_multiples.SmallMultiples.save"):
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    data = record_joints(folder / "data.zarr")
    for name, words in {
        "short": [],
        "wide": ["denoiser.width=24"],
        "long": ["n_pred_steps=8", "n_action_steps=4"],
    }.items():
        train_on_joints(data, name, "max_duration=1ba", *words)
    for name in ("short", "long"):
        pfp.evaluate(folder / name, [f"data_path={data}"])
    return folder


@pytest.fixture
def compare(capsys, tmp_path):
    def run(side_a, side_b, *words):
        (tmp_path / "page.html").unlink(missing_ok=True)
        return command(capsys, "compare", f"a={side_a}", f"b={side_b}", f"out={tmp_path}/page.html", *words)

    return run


@pytest.fixture
def variant(folder, tmp_path):
    def write(name, factors=(1, 1, 1), change=lambda held_out: None, **keys):
        """The short run's errors, of which each joint's are multiplied by a factor, or by one for each episode."""
        errors = json.loads(next(folder.glob("short/eval/*/action_errors.json")).read_text())
        for joint, factor in zip(NAMES, factors, strict=True):
            by_episode = errors["held_out"]["errors_by_episode"][joint]
            by_episode["policy"] = (np.array(by_episode["policy"]) * factor).tolist()
        change(errors["held_out"])
        (tmp_path / name).mkdir()
        (tmp_path / name / "action_errors.json").write_text(json.dumps({**errors, "run_id": name, **keys}))
        return tmp_path / name

    return write


def cells_of(text, label):
    return re.split(r"\s{2,}", next(line for line in text.splitlines() if line.startswith(label)).strip())


def test_a_report_marks_errors_of_other_horizons_in_every_format(folder, capsys, tmp_path):
    alike = command(capsys, "report", f"runs=[{folder}/short,{folder}/wide]").out
    assert alike.count("action_error, horizon 4") == 2 and "scale" not in alike

    runs = f"runs=[{folder}/short,{folder}/wide,{folder}/long]"
    printed = command(capsys, "report", runs, f"out={tmp_path}/all").out
    assert "horizon 4 [scale 1]" in printed and "horizon 8 [scale 2]" in printed
    warning = "cannot be compared. These differ in: horizon, normalisation."
    assert all(warning in text for text in [printed, *(file.read_text() for file in tmp_path.glob("all/*.[mt]*"))])
    rows = list(csv.DictReader((tmp_path / "all/report.csv").open()))
    assert [(row["horizon"], row["scale"]) for row in rows] == [("4", "1"), ("4", "1"), ("8", "2")]

    by_joint = command(capsys, "report", runs, "metric=grip").out
    assert "RMSE of grip, horizon 2, repeating 62.3 [scale 1]" in by_joint and "differ in: horizon." in by_joint
    assert "'grip'" in command(capsys, "report", runs, "metric=grpi").err


@pytest.mark.parametrize(
    ("word", "cause"), [("model.scaling=min_max", "normalisation"), ("dataset.split_seed=1", "data, normalisation")]
)
def test_a_report_marks_other_causes_too(folder, capsys, word, cause):
    other = train_on_joints(folder / "data.zarr", cause, "max_duration=1ba", word)
    shutil.move(other, folder / "other")
    assert f"differ in: {cause}." in command(capsys, "report", f"runs=[{folder}/short,{folder}/other]").out
    shutil.rmtree(folder / "other/final")
    assert "final/ cannot be read" in command(capsys, "report", f"runs=[{folder}/short,{folder}/other]").out
    shutil.rmtree(folder / "other")


def test_other_horizons_are_refused_with_advice_that_works(folder, compare, tmp_path):
    refusal = compare(folder / "short", folder / "long")
    assert refusal.code == 2 and "of 2 and 4 executed actions" in refusal.err
    advice = re.search(r"model.n_action_steps=\d+", refusal.err)[0]
    errors = pfp.evaluate(folder / "long", [f"data_path={folder}/data.zarr", advice, "which=best", f"out={tmp_path}/b"])
    outcome = compare(folder / "short", tmp_path / "b")
    grip = errors["held_out"]["errors"]["grip"]
    assert cells_of(outcome.out, "grip")[2:4] == [f"{grip['policy']:.3g}", f"{grip['repeat_last_action']:.3g}"]
    assert "B is a best/" in outcome.err and "A is a best/" not in outcome.err and "Unequal" not in outcome.err
    text = Page(tmp_path / "page.html").text
    assert "pan/base [0] (deg)" in text and "n_pred_steps" in text


def test_the_verdict_rests_on_ratios_paired_by_episode(variant, compare):
    side_a = variant("a")
    ratios = np.array([0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9])
    side_b = variant("b", (ratios, 1, 4))
    printed = compare(side_a, side_b, f"metric={NAMES[0]}").out
    assert cells_of(printed, NAMES[0])[4:] == ["0.49", "0.1 to 0.9", "0.0078"]  # 2 / 2**8
    assert f"B is closer to the recorded actions in {NAMES[0]}" in printed and "B in 8." in printed
    overall = compare(side_a, side_b).out
    assert "8 episodes cannot tell" in overall and cells_of(overall, "all parts")[4] == f"{(4 * 0.49) ** (1 / 3):.3g}"
    renamed = (variant("same") / "action_errors.json").rename(side_a.with_name("kept.json"))
    assert "same errors throughout" in compare(side_a, renamed).out


def test_episodes_are_paired_by_their_contents_and_only_if_all_held_them_out(variant, compare):
    def keep_five_backwards(held_out):
        lists = [held_out["targets"], *held_out["digests"].values()]
        for values in (
            *lists,
            *(errors for part in held_out["errors_by_episode"].values() for errors in part.values()),
        ):
            values[:] = values[:2:-1]

    printed = compare(variant("a"), variant("b", (0.5, 0.5, 0.5), keep_five_backwards)).out
    assert cells_of(printed, "grip")[4:6] == ["0.5", "0 to inf"]
    assert "5 episodes are too few" in printed and "3 episodes are left out" in printed


@pytest.mark.parametrize(("count", "verdict"), [(3, "at least 4 runs a side"), (4, "A is closer")])
def test_groups_are_compared_over_their_runs(variant, compare, tmp_path, count, verdict):
    for seed in range(count):
        variant(f"a{seed}", [1 + seed / 20] * 3)
        variant(f"b{seed}", [20 + seed] * 3)
    printed = compare(f"{tmp_path}/a*", f"{tmp_path}/b*").out
    low, high = map(float, cells_of(printed, "all parts")[5].split(" to "))
    assert verdict in printed and "over training seeds" in printed and 10 < low < 20 < high < 40


def test_what_does_not_pair_is_refused_and_what_may_mislead_is_flagged(variant, compare):
    def scale_the_baseline(held_out):
        held_out["errors_by_episode"]["grip"]["repeat_last_action"][0] *= 2

    side_a = variant("a")
    refusals = {
        "different targets in the same episodes": variant("targets", change=scale_the_baseline),
        "different parts or units": variant("units", units=dict.fromkeys(NAMES, "rad")),
        "dataset.subs_factor": variant("stride", stride=2),
        "no held-out episode in common": variant(
            "new", change=lambda group: group["digests"].update(action=[*"abcdefgh"])
        ),
        "malformed": variant("cut", change=lambda group: group["targets"].pop()),
        "needs pfp's keys": variant("empty", data=None),
        "Repeat its `pfp eval`": Path(__file__).parents[1] / "fixtures/release_1/action_errors.json",
    }
    for cause, side_b in refusals.items():
        outcome = compare(side_a, side_b)
        assert outcome.code == 2 and cause in outcome.err, cause
    assert "must be a part that moves" in compare(side_a, side_a, "metric=score").err
    assert "no episode is played" in compare(side_a, side_a, "videos=1").err

    odd = variant("odd", change=lambda group: group["digests"].update(state=[*"abcdefgh"]), knows_its_episodes=False)
    flags = compare(side_a, odd).err
    assert "other values of state" in flags and "B does not say which episodes" in flags
