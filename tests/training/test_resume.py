"""Runs that are stopped, damaged, changed and continued, all in this process."""

import os
import resource
import shutil
import signal
import zipfile
from unittest import mock

import pytest
import torch

import pfp
from pfp.core.errors import Interrupted
from pfp.nets.denoisers.mlp import ResidualMLP
from pfp.runs import bundle
from pfp.runs.folder import RunFolder
from pfp.tasks.pusht.env import PushTEnv
from pfp.training.dataloading.batches import StepBatches
from tests import datasets
from tests.commands import Killed, assert_same_run, at_step, metrics, results, train, train_until_killed


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="module")
def _killed_at_22(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "run"
    train_until_killed(folder, 22, *base)
    return folder


@pytest.fixture
def killed(_killed_at_22, run):
    """It has checkpoints of steps 12, 16 and 20."""
    return shutil.copytree(_killed_at_22, run, symlinks=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("steps", [[3], [13], [10, 18, 27]], ids=["before a save", "at an epoch's end", "often"])
def test_a_killed_run_ends_as_an_unbroken_one(base, unbroken, run, steps):
    for step in steps:
        train_until_killed(run, step, *base)
    assert_same_run(train(run, *base), unbroken)
    assert bundle.read_notes(run / "best") == bundle.read_notes(unbroken / "best")
    assert sorted(path.name for path in run.iterdir()) == sorted(path.name for path in unbroken.iterdir())


def test_workers_and_other_harmless_settings_may_change(base, unbroken, killed, pusht_data, tmp_path):
    moved = shutil.copytree(pusht_data, tmp_path / "elsewhere")
    train(killed, *base, "dataloader.num_workers=1", f"data_path={moved}", "save_interval=7ba", "wandb.project=other")
    assert_same_run(killed, unbroken)


def test_skipped_batches_are_not_read(base, killed):
    with mock.patch.object(StepBatches, "__getitem__", autospec=True, side_effect=StepBatches.__getitem__) as read:
        train(killed, *base)
    assert [step for call in read.call_args_list for step in call.args[1]] == list(range(20, 30))


def test_dropout_resumes_exactly(base, tmp_path):
    original = ResidualMLP.forward

    def with_dropout(net, *inputs):
        return torch.nn.functional.dropout(original(net, *inputs), 0.5, net.training)

    with mock.patch.object(ResidualMLP, "forward", with_dropout):
        train_until_killed(tmp_path / "a", 10, *base)
        assert_same_run(train(tmp_path / "a", *base), train(tmp_path / "b", *base))


def test_a_run_killed_in_its_final_evaluation_is_finished(base, unbroken, run):
    with (
        mock.patch("pfp.training.callbacks.rollouts.RolloutCallback.finish", side_effect=Killed),
        pytest.raises(Killed),
    ):
        train(run, *base)
    assert_same_run(train(run, *base), unbroken)
    assert results(run / "rollouts/final") == {**results(unbroken / "rollouts/final"), "run_id": mock.ANY}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_at_that_batch(base, unbroken, run, number):
    handler = signal.getsignal(number)
    with at_step(7, lambda _: signal.raise_signal(number)), pytest.raises(Interrupted, match="step 7 of 30"):
        train(run, *base)
    assert (run / "latest-rank0.pt").resolve().name == "ep0-ba7-rank0.pt" and signal.getsignal(number) == handler
    assert not (run / "final").exists() and not (run / "rollouts/final").exists()
    assert_same_run(train(run, *base), unbroken)


@pytest.mark.parametrize(("env_step", "saved"), [(15, 16), (39, 30), (51, 30)], ids=["interval", "last", "final"])
def test_a_signal_cuts_a_rollout_short_and_it_is_played_again(base, unbroken, run, env_step, saved):
    original = PushTEnv.step

    def step(env, action):
        if spy.call_count == env_step:
            signal.raise_signal(signal.SIGTERM)
        return original(env, action)

    with mock.patch.object(PushTEnv, "step", autospec=True, side_effect=step) as spy, pytest.raises(Interrupted):
        train(run, *base)
    assert spy.call_count <= env_step + 1 and not (run / "final").exists()
    assert f"-ba{saved}-" in (run / "latest-rank0.pt").resolve().name
    assert_same_run(train(run, *base), unbroken)


def flip_a_bit(path):
    """Change a stored value. The file's middle might be the padding between two."""
    with zipfile.ZipFile(path) as archive:
        values = archive.read(max(archive.infolist(), key=lambda entry: entry.file_size))
    content = bytearray(path.read_bytes())
    content[content.index(values) + len(values) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: os.truncate(run / "ep1-ba20-rank0.pt", 5000), "falling back to ep1-ba16"),
        (lambda run: flip_a_bit(run / "ep1-ba20-rank0.pt"), "falling back to ep1-ba16"),
        (lambda run: (run / "ep1-ba20-rank0.pt").unlink(), "Using ep1-ba16"),
        (lambda run: (run / "latest-rank0.pt").unlink(), "Using ep1-ba20"),
    ],
    ids=["cut off", "flipped bit", "dangling link", "no link"],
)
def test_damage_falls_back_to_the_newest_good_checkpoint(base, unbroken, killed, caplog, damage, message):
    damage(killed)
    assert_same_run(train(killed, *base), unbroken)
    assert message in caplog.text


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 100), os.unlink])
def test_a_run_never_restarts_from_zero(base, killed, damage):
    for path in killed.glob("*.pt"):
        damage(path)
    before = contents(killed)
    with pytest.raises(pfp.PfpError, match="no checkpoint left"):
        train(killed, *base)
    assert contents(killed) == before


def test_a_full_disk_spoils_nothing(base, unbroken, killed):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((killed / "latest-rank0.pt").stat().st_size // 2, limits[1]))
    try:
        with pytest.raises(pfp.PfpError, match=r"Could not write .*ba24.*Earlier checkpoints are intact"):
            train(killed, *base)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (killed / "latest-rank0.pt").resolve().name == "ep1-ba20-rank0.pt"
    assert_same_run(train(killed, *base), unbroken)


@pytest.mark.parametrize(
    ("step", "what"), [(6, "the loss is not finite at step 7"), (8, "a weight is not finite at step 8")]
)
def test_divergence_leaves_the_last_good_checkpoint(base, run, step, what):
    with (
        at_step(step, lambda state: state.model.denoiser.first.bias.data.fill_(torch.nan)),
        pytest.raises(pfp.PfpError, match=what),
    ):
        train(run, *base)
    assert [path.name for path in run.glob("ep*.pt")] == ["ep0-ba4-rank0.pt"]


def test_changed_settings_are_named_with_both_values(base, killed):
    before = contents(killed)
    with pytest.raises(pfp.PfpError) as refusal:
        train(killed, *base, "n_pred_steps=12", "optimizer.lr=0.5", "use_ema=false")
    for line in (
        "n_pred_steps: was 8, is now 12",
        "optimizer.lr: was 0.002, is now 0.5",
        "use_ema: was true, is now false",
    ):
        assert line in str(refusal.value)
    with pytest.raises(pfp.PfpError, match="was 30ba, is now 25ba"):
        train(killed, *base, "max_duration=25ba")
    other = datasets.write(killed.with_name("other"), datasets.pusht_episodes(7))
    with pytest.raises(pfp.PfpError, match=rf"data_path: was .*pusht\.zarr .* is now {other}"):
        train(killed, *base, f"data_path={other}")
    assert contents(killed) == before


def test_a_finished_run_is_left_as_it_is_or_extended(base, unbroken, run):
    before = contents(shutil.copytree(unbroken, run, symlinks=True))
    assert contents(train(run, *base)) == before

    twin = shutil.copytree(unbroken, run.with_name("twin"), symlinks=True)
    train_until_killed(twin, 33, *base, "max_duration=60ba")
    assert not (twin / "final").exists() and bundle.read_notes(twin / "bundles/step-30")["step"] == 30
    assert results(twin / "rollouts/final-step-30") == results(unbroken / "rollouts/final")
    assert_same_run(train(run, *base, "max_duration=60ba"), train(twin, *base, "max_duration=60ba"))
    assert metrics(run)[:30] == metrics(unbroken) and bundle.read_notes(run / "final")["step"] == 60
    rates = [row["lr-Muon/group0"] for row in metrics(run)]
    planned = [row["lr-Muon/group0"] for row in metrics(train(run.with_name("long"), *base, "max_duration=60ba"))]
    assert rates[30] == pytest.approx(planned[30] / 2) and rates[31:] == pytest.approx(planned[31:])


def test_a_folder_has_one_live_run_and_other_folders_are_not_taken(base, killed, tmp_path, monkeypatch):
    monkeypatch.setattr("pfp.runs.folder._LOCK_PATIENCE", 0)
    with RunFolder(killed).locked(), pytest.raises(pfp.PfpError, match="Another process"):
        train(killed, *base)
    (tmp_path / "thesis/final").mkdir(parents=True)
    with pytest.raises(pfp.PfpError, match="no pfp run"):
        train(tmp_path / "thesis", *base)


def test_load_path_takes_weights_and_normalisation_only(base, unbroken, run, caplog):
    other = datasets.write(run.with_name("other"), datasets.pusht_episodes(3))
    train(run, *base, f"data_path={other}", f"load_path={unbroken}", "bundle.at_start=true", "max_duration=3ba")
    torch.testing.assert_close(pfp.load(run / "bundles/step-0").state_dict(), pfp.load(unbroken).state_dict())
    assert [row["step"] for row in metrics(run)] == [1, 2, 3] and "that model's normalisation" in caplog.text
    with pytest.raises(pfp.PfpError, match=r"model\.relative: was"):
        train(run.with_name("absolute"), *base, f"load_path={unbroken}", "model.relative=false")


def test_resume_from_branches_with_the_whole_state(base, unbroken, run):
    source = f"resume_from={unbroken / 'ep2-ba24-rank0.pt'}"
    train(run, *base, source)
    assert bundle.model_hash(pfp.load(run)) == bundle.model_hash(pfp.load(unbroken))
    slower = train(run.with_name("slower"), *base, source, "optimizer.lr=2e-4")
    assert metrics(slower)[-3]["lr-Muon/group0"] == pytest.approx(metrics(run)[-3]["lr-Muon/group0"] / 10)
    with pytest.raises(pfp.PfpError, match="batch_size: was 8, is now 4"):
        train(run.with_name("smaller"), *base, source, "dataloader.batch_size=4")
    assert not run.with_name("smaller").exists()


def test_prepare_only_fills_the_cache_and_starts_no_run(arm_data, run, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PFP_CACHE", str(tmp_path / "cache"))
    train(run, "task=real", f"data_path={arm_data}", "prepare_only=true", "precision=fp16")
    assert (
        not run.exists() and list(tmp_path.glob("cache/columns/*/rows.bin")) and "One validation batch" in caplog.text
    )


def test_a_run_that_never_took_a_step_does_not_hold_its_name(base, unbroken, run):
    train_until_killed(run, 1, *base, "optimizer.lr=5")
    assert_same_run(train(run, *base), unbroken)
