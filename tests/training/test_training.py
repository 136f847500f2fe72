"""One run's algorithms, validation and outputs."""

import json
import math
from unittest import mock

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

import pfp
from pfp.evaluation.results import EpisodeRecord
from pfp.models.flow.policy import FlowPolicy
from pfp.runs import bundle
from pfp.training import run as training
from pfp.training.dataloading.loaders import ValidationLoader
from pfp.training.job import load_job
from tests.commands import last_state, metrics, results, settings, train, train_until_killed


def test_the_run_folder(unbroken):
    assert {path.name for path in unbroken.iterdir()} == {
        *(".lock", "config.yaml", "run.json", "metrics.jsonl", "curves.png", "best", "final", "rollouts"),
        *("ep2-ba24-rank0.pt", "ep2-ba28-rank0.pt", "ep2-ba30-rank0.pt", "latest-rank0.pt"),
    }
    episode_rule = {"horizon": 300, "stop_at_success": True, "legacy_start": True}
    task = yaml.safe_load((unbroken / "config.yaml").read_text())["task"]
    assert task == {"name": "pusht", "mirror": True, "image_size": None, **episode_rule}
    rows = metrics(unbroken)
    assert [row["step"] for row in rows] == list(range(1, 31))
    assert [row["step"] for row in rows if "metrics/valid/loss" in row] == [10, 20, 30]
    assert [row["step"] for row in rows if "rollout/score" in row] == [8, 16, 24, 30]
    assert [episode["seed"] for episode in results(unbroken / "rollouts/step-8")["episodes"]] == [50_000, 50_001]
    assert [episode["seed"] for episode in results(unbroken / "rollouts/final")["episodes"]] == [
        100_000,
        100_001,
        100_002,
    ]


def test_the_rate_warms_up_and_follows_the_cosine(unbroken):
    expected = [1e-3] + [1e-3 * (1 + math.cos(math.pi * (step - 2) / 28)) for step in range(2, 31)]
    assert [row["lr-Muon/group0"] for row in metrics(unbroken)] == pytest.approx(expected)


def test_ema_matches_its_closed_form_across_a_resume_and_is_what_is_published(base, tmp_path):
    run = tmp_path / "run"
    overrides = [*base, "max_duration=20ba", "save_interval=1ba", "save_num_checkpoints_to_keep=-1"]
    train_until_killed(run, 9, *overrides)
    train(run, *overrides)
    name = "denoiser.first.weight"
    decays = [1 - step**-0.75 for step in range(1, 21)]
    raw = [torch.load(next(run.glob(f"*-ba{n}-*")), weights_only=False)["state"]["model"][name] for n in range(1, 21)]
    expected = sum((1 - decays[n]) * math.prod(decays[n + 1 :]) * raw[n].double() for n in range(20))
    published = load_file(run / "final/model.safetensors")[name]
    torch.testing.assert_close(published, expected.float(), rtol=0, atol=1e-6)
    assert (published - raw[-1]).abs().max() > 1e-4
    final = results(run / "rollouts/final")
    assert (final["weights"], final["bundle_hash"]) == ("ema", bundle.model_hash(pfp.load(run)))


def test_without_ema_the_raw_weights_are_published(base, tmp_path):
    run = train(tmp_path / "run", *base, "use_ema=false", "max_duration=4ba")
    torch.testing.assert_close(pfp.load(run).state_dict(), last_state(run)["model"], rtol=0, atol=0)
    assert results(run / "rollouts/final")["weights"] == "raw"


def test_validation_is_the_mean_over_all_recorded_actions_with_ema_weights_and_fixed_noise(base, unbroken):
    windows = load_job(settings(*base)).data.valid
    assert len(windows) % 8  # So that batches differ in size.
    (batch,) = ValidationLoader(windows, 1000)
    for name, values in pfp.load(unbroken).eval_forward(batch).items():
        mean = np.average(values.detach(), weights=batch["recorded"].sum(dim=1))
        assert metrics(unbroken)[-1][f"metrics/valid/{name}"] == pytest.approx(mean, rel=1e-4)


def test_best_follows_success_when_validation_disagrees(base, tmp_path):
    successes = iter([True, False, False, False])

    def roll_out(model, task, settings, folder, seeds, *_):
        success = next(successes)
        return [EpisodeRecord(seed, "failure", success, float(success), 1, {}, None, None) for seed in seeds]

    overrides = [*base, "rollout.interval=10ba", "rollout.metric=success_rate", "bundle.interval=10ba"]
    with mock.patch("pfp.training.callbacks.rollouts.roll_out", roll_out):
        folder = training.train(settings(*overrides, f"ckpt_dir={tmp_path}", "run_name=run"))
    assert folder.read_record().selection_metric == 1.0
    losses = {row["step"]: row["metrics/valid/loss"] for row in metrics(tmp_path / "run") if "rollout/score" in row}
    assert min(losses, key=losses.get) != 10
    best = pfp.load(tmp_path / "run", which="best")
    at_10 = pfp.load(tmp_path / "run/bundles/step-10")
    assert bundle.model_hash(best) == bundle.model_hash(at_10)


def test_without_a_simulator_best_follows_the_action_error(arm_run):
    errors = {row["step"]: row.get("metrics/valid/action_error", math.inf) for row in metrics(arm_run)}
    assert bundle.read_notes(arm_run / "best")["step"] == min(errors, key=errors.get)


def test_evaluating_and_microbatching_leave_training_as_it_is(base, unbroken, tmp_path):
    quiet = train(tmp_path / "quiet", *base, "rollout.episodes=0", "validation.interval=1dur", "bundle.at_start=true")
    assert bundle.model_hash(pfp.load(quiet)) == bundle.model_hash(pfp.load(unbroken))
    assert bundle.read_notes(quiet / "bundles/step-0")["step"] == 0
    split = train(tmp_path / "split", *base, "trainer.device_train_microbatch_size=3")
    losses = [[row["loss/train/total"] for row in metrics(run)] for run in (split, unbroken)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_any_optimizer_and_the_clipping(base, tmp_path):
    sgd = [
        "optimizer._target_=torch.optim.SGD",
        "optimizer.lr=1",
        "optimizer.weight_decay=0",
        "lr_scheduler.name=constant",
    ]
    run = train(tmp_path / "run", *base, *sgd, "grad_clip_norm=0.01", "max_duration=1ba", "bundle.at_start=true")
    before, after = (pfp.load(run / name).state_dict() for name in ("bundles/step-0", "final"))
    assert torch.cat([(after[name] - before[name]).ravel() for name in after]).norm() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(("precision", "dtype"), [("auto", torch.float32), ("bf16", torch.bfloat16)])
def test_precision_on_a_cpu(base, tmp_path, precision, dtype):
    seen = set()
    original = FlowPolicy.forward

    def forward(model, batch):
        with model.denoiser.first.register_forward_hook(lambda layer, _, out: seen.add((layer.training, out.dtype))):
            return original(model, batch)

    with mock.patch.object(FlowPolicy, "forward", forward):
        run = train(tmp_path / "run", *base, f"precision={precision}", "max_duration=2ba")
    assert seen == {(True, dtype), (False, torch.float32)} and not torch.is_autocast_enabled("cpu")
    assert {tensor.dtype for tensor in last_state(run)["model"].values()} == {torch.float32}


def wandb_records(folder):
    """What an offline W&B run stored, read with W&B's own schema from its block log."""
    from wandb.proto.wandb_internal_pb2 import Record

    content = next(folder.glob("*.wandb")).read_bytes()
    position = 7
    payload = b""
    while position + 7 <= len(content):
        if -position % 32768 in range(1, 7):
            position += -position % 32768
            continue
        length = int.from_bytes(content[position + 4 : position + 6], "little")
        kind = content[position + 6]
        payload += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):
            yield Record.FromString(payload)
            payload = b""


def test_offline_wandb_gets_everything_and_resumes_into_the_same_run(base, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "4711")
    overrides = [*base, "log_wandb=true", "wandb.mode=offline", "wandb.watch=true", "rollout.videos=1"]
    train_until_killed(tmp_path / "run", 13, *overrides)
    train(tmp_path / "run", *overrides)
    folders = sorted((tmp_path / "run/wandb").glob("offline-run-*"))
    records = [record for folder in folders for record in wandb_records(folder)]
    runs = [record.run for record in records if record.HasField("run")]
    assert len(runs) >= 2 and {run.run_id for run in runs} == {
        json.loads((tmp_path / "run/run.json").read_text())["wandb_id"]
    }
    config = {item.key: json.loads(item.value_json) for item in runs[0].config.update}
    assert (config["slurm_job_id"], config["task"]["name"]) == ("4711", "pusht")
    rows = [{item.key or item.nested_key[0]: item.value_json for item in record.history.item} for record in records]
    assert [int(row["step"]) for row in rows if "loss/train/total" in row] == list(range(1, 31))
    assert {"rollout/video", "final/video", "final/frames", "curves"} <= {key for row in rows for key in row}
