"""Validation's errors in the joints' own units."""

import logging
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from composer.loggers import InMemoryLogger
from matplotlib.image import imread

import pfp
from pfp.evaluation.offline.metrics import named_parts
from pfp.evaluation.offline.names import POLICY
from pfp.evaluation.offline.validation import validation_errors
from pfp.runs.bundle import model_hash
from pfp.testing.runs import metrics, settings
from pfp.training.job import load_job
from pfp.training.loggers.curves import draw_curves
from tests.joints import NAMES, SPEEDS, STEPS, record_joints, train_on_joints

SUFFIXES = ["rmse_deg/pan/base [0]", "rmse/$lift$", "rmse/grip"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return record_joints(tmp_path_factory.mktemp("joints") / "data.zarr")


@pytest.fixture(scope="module")
def run(data):
    return train_on_joints(data, "run", "validation.interval=2ba")


def test_they_are_those_of_pfp_eval_and_of_the_known_speeds(run, data, tmp_path):
    last = metrics(run)[-1]
    with mock.patch("pfp.evaluation.small_multiples.SmallMultiples.save"):
        errors = pfp.evaluate(run, [f"data_path={data}", f"out={tmp_path}"])
    assert errors["units"] == dict(zip(NAMES, ["deg", None, None], strict=True))
    evaluated = [errors["held_out"]["errors"][name][POLICY] for name in NAMES]
    assert [last[f"metrics/valid/action_{suffix}"] for suffix in SUFFIXES] == pytest.approx(evaluated, rel=1e-5)
    # The last action is one step behind a chunk's first, and two behind its second, which the last step lacks.
    steps_behind = np.sqrt(np.mean(np.square([1] * (STEPS - 1) + [2] * (STEPS - 2))))
    assert [last[f"metrics/valid/repeat_{suffix}"] for suffix in SUFFIXES] == pytest.approx(steps_behind * SPEEDS, 1e-4)


def test_the_log_and_other_loggers_show_them_and_training_is_as_without(run, data):
    with mock.patch("pfp.training.engine.trainer.RunTrainer._action_errors", return_value=None):
        without = train_on_joints(data, "without", "validation.interval=2ba")
    assert model_hash(pfp.load(without)) == model_hash(pfp.load(run))
    for row, plain in zip(metrics(run), metrics(without), strict=True):
        assert all(row[name] == value for name, value in plain.items() if not name.startswith("time/"))

    logger = InMemoryLogger()
    with mock.patch.object(logging.getLogger("pfp.training.callbacks.action_errors"), "info") as info:
        train_on_joints(data, "logged", "max_duration=1ba", loggers=[logger])
    assert "pan/base [0] (deg)" in info.call_args.args[-1] and "repeat last action" in info.call_args.args[-1]
    assert "metrics/valid/action_rmse_deg/pan/base _0_" in logger.data


def test_the_curves_have_a_panel_for_each_joint(run, tmp_path):
    draw_curves(run / "metrics.jsonl", tmp_path / "curves.png")
    below_the_losses = imread(tmp_path / "curves.png")[450:]
    is_green = below_the_losses[..., 1] - below_the_losses[..., 2] > 0.3
    assert [third.any() for third in np.split(is_green, 3, axis=1)] == [True] * 3


def test_ranks_and_mixed_datasets_share_the_windows(run, data, tmp_path):
    other = record_joints(tmp_path / "other.zarr", range(20, 24))
    words = ["task=real", f"data_path=[{data},{other}]", "n_pred_steps=4", "dataset.train_fraction=0.5"]
    valid = load_job(settings(*words)).data.valid
    model = pfp.load(run)
    alone = validation_errors(model, valid, None)
    shares = [piece for rank in range(3) for piece in validation_errors(model, valid, None, rank, 3)]
    assert [piece.counts[0] for piece in alone] == [8 * (STEPS - 1), 2 * (STEPS - 1)]
    assert sum(shares[1:], shares[0]).rms(POLICY, 2) == pytest.approx((alone[0] + alone[1]).rms(POLICY, 2), rel=1e-5)
    assert [piece.counts[0] for piece in validation_errors(model, valid, 20)] == [16, 4]


def test_columns_of_unknown_units_are_never_one_part(run):
    spec = pfp.load(run).spec
    assert list(named_parts(spec)) == ["angle_deg", "column 1", "column 2"]
    assert list(named_parts(spec, ["a", "a", "b"])) == ["a 0", "a 1", "b 2"]
    assert list(named_parts(replace(spec, action_layout=None))) == ["column 0", "column 1", "column 2"]
