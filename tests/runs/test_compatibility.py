"""What earlier releases stored. `fixtures/release_N` was written by that release, and is never written again."""

import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import pfp
from pfp.core import registry
from pfp.core.config_keys import flatten, is_under
from pfp.core.storage import read_json
from pfp.evaluation.summary import read_results, report
from pfp.reporting.runs import Evaluation
from pfp.runs import bundle
from pfp.runs.folder import RunFolder
from pfp.runs.migrations import upgraded
from tests.commands import QUICK_ROLLOUTS, ROOT, TINY, command, metrics, settings, train
from tests.fixtures.store_release import curves_of, data_of, output_of

RELEASE = ROOT / "tests/fixtures/release_1"
RELEASE_2 = ROOT / "tests/fixtures/release_2"
RELEASE_3 = ROOT / "tests/fixtures/release_3"
RELEASE_5 = ROOT / "tests/fixtures/release_5"
RUNS = read_json(RELEASE_3 / "runs.json")
METHODS = read_json(RELEASE_5 / "runs.json")
OPTIONS = ["task=pusht", f"data_path={RELEASE}/demos.zarr", "denoiser.width=8", "denoiser.blocks=1", *QUICK_ROLLOUTS]
OPTIONS += [*TINY, "rollout.in_process=true", "rollout.videos=0"]


@pytest.mark.parametrize("path", ["run", "run/ep0-ba4-rank0.pt"])
def test_its_bundle_and_checkpoint_act_as_they_did(path):
    robot = pfp.Controller(pfp.load(RELEASE / path), clamp=False, warn=False)
    np.testing.assert_allclose(
        robot.act({"state": np.float32([200, 210, 300, 310, 1])}), [191.1138, 201.8231], atol=1e-3
    )


def test_its_run_continues_and_seeds_others(tmp_path, capsys):
    shutil.copytree(RELEASE / "run", tmp_path / "run")
    starts = {
        "run": [],
        "tuned": [f"load_path={RELEASE}/run"],
        "branch": [f"resume_from={RELEASE}/run/ep0-ba4-rank0.pt"],
    }
    for name, start in starts.items():
        # The stored run was given a key that had no effect. A new run may not be.
        options = [word for word in OPTIONS if name != "tuned" or not word.startswith("dataset.n_points")]
        outcome = command(
            capsys, "train", *options, *start, "max_duration=5ba", f"ckpt_dir={tmp_path}", f"run_name={name}"
        )
        assert outcome.code == 0, outcome
        assert metrics(tmp_path / name)[-1]["step"] == 5
    assert [row["step"] for row in metrics(tmp_path / "run")] == [1, 2, 3, 4, 5]


@pytest.fixture
def work_in(tmp_path, monkeypatch):
    """Makes a copy of a release the working folder: its commands name their data by relative paths."""
    return lambda release: monkeypatch.chdir(shutil.copytree(release, tmp_path / "release", symlinks=True))


@pytest.fixture
def release_3(work_in):
    work_in(RELEASE_3)


def assert_acts_as_it_did(name, stored):
    for source, key in {
        f"bundles/{name}": "bundle_output",
        f"runs/{name}/latest-rank0.pt": "checkpoint_output",
    }.items():
        np.testing.assert_allclose(output_of(source, data_of(stored["command"])), stored[key], rtol=1e-5, atol=1e-4)
    assert bundle.model_hash(pfp.load(f"bundles/{name}")) == stored["bundle_hash"]


def continue_run(name, words, capsys, stopped_at, steps):
    """Repeat a stopped run's command. Return its final model, and that of the release's own unbroken run."""
    run = Path("runs", name)
    before = metrics(run)
    outcome = command(capsys, "train", *words)
    assert outcome.code == 0 and f"Resuming from step {stopped_at} of {steps}" in outcome.out, outcome
    assert metrics(run)[:stopped_at] == before and [row["step"] for row in metrics(run)] == [*range(1, steps + 1)]
    continued = pfp.load(run)
    unbroken = pfp.load(f"bundles/{name}")
    assert (continued.spec, continued.description["model"]) == (unbroken.spec, unbroken.description["model"])
    assert continued.description["trained_on"] == unbroken.description["trained_on"]
    return continued, unbroken


def assert_same_curves(run, stored):
    found = curves_of(run)
    for name, values in stored.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-6, err_msg=name)


def distance(first, second):
    """The Euclidean distance between two models' trained weights."""
    pairs = zip(first.parameters(), second.parameters(), strict=True)
    return torch.cat([(weights - others).detach().flatten() for weights, others in pairs]).norm().item()


@pytest.mark.parametrize("name", RUNS)
def test_a_stopped_run_acts_as_it_did_and_continues_by_the_command_that_began_it(name, release_3, capsys):
    assert_acts_as_it_did(name, RUNS[name])
    continue_run(name, RUNS[name]["command"], capsys, stopped_at=2, steps=4)


@pytest.mark.parametrize("name", METHODS)
def test_each_method_acts_as_it_did_and_continues_to_the_losses_and_weights_of_its_release(name, work_in, capsys):
    work_in(RELEASE_5)
    stored = METHODS[name]
    assert_acts_as_it_did(name, stored)
    stopped = pfp.load(f"runs/{name}/latest-rank0.pt")
    continued, unbroken = continue_run(name, stored["command"], capsys, stopped_at=12, steps=20)
    assert_same_curves(Path("runs", name), stored["curves"])
    # Not weight by weight: where a gradient is zero but for rounding, Adam's step depends on the processor.
    assert distance(continued, unbroken) < 0.01 * distance(stopped, unbroken)
    np.testing.assert_allclose(
        output_of(f"runs/{name}", data_of(stored["command"])), stored["bundle_output"], atol=1e-3
    )


def as_new_run(name):
    """The stored data has two paraphrases of one instruction, which that release ignored unasked."""
    words = [*METHODS[name]["command"], *(["model.spacing=leading"] if name == "diffusion" else [])]
    return words if name == "instructions" else [*words, "dataset.ignore_instructions=true"]


@pytest.mark.parametrize("name", METHODS)
def test_a_new_run_of_each_method_has_the_stored_loss_curve(name, work_in, capsys):
    work_in(RELEASE_5)
    words = as_new_run(name)
    upgrade = ["n_obs_steps=2", "optimizer._target_=torch.optim.AdamW"]  # The changelog's, for the former defaults.
    if "model=flow" in words:
        upgrade += ["model.steps=10", "model.schedule=exp", "model.prediction=null"]
        upgrade += ["model.times=uniform", "model.precondition=false", "model.draws=1"]
    if "dataset.n_points=16" in words:
        upgrade += ["backbone.fovea=0"]
    outcome = command(capsys, "train", *upgrade, *words, "ckpt_dir=new")
    assert outcome.code == 0, outcome
    assert_same_curves(Path("new", name), METHODS[name]["curves"])


def test_a_bundle_names_the_release_that_finished_its_training(work_in, tmp_path, capsys):
    work_in(RELEASE_5)
    for start in ([], ["run_name=new"], ["run_name=tuned", "load_path=bundles/flow_so3"]):
        assert (
            command(
                capsys, "train", *(as_new_run("flow_so3") if start else METHODS["flow_so3"]["command"]), *start
            ).code
            == 0
        )
    bundle.save(pfp.load("bundles/flow_so3"), tmp_path / "copy")

    def release_of(folder):
        return read_json(Path(folder, "model.json"))["versions"]["pfp"]

    assert release_of("bundles/flow_so3") == release_of(tmp_path / "copy") == "0.1.0" != pfp.__version__
    assert {release_of(f"runs/{name}/final") for name in ("flow_so3", "new", "tuned")} == {pfp.__version__}


def test_a_diffusion_from_before_the_choice_of_spacing_stays_leading_under_its_hash():
    path = RELEASE_3 / "bundles/image_diffusion"
    assert pfp.load(path).description["model"]["spacing"] == "leading"
    models = [pfp.load(path, settings={"spacing": spacing}) for spacing in ("leading", "trailing", None)]
    leading, trailing, chosen = map(bundle.model_hash, models)
    assert leading == RUNS["image_diffusion"]["bundle_hash"] != trailing == chosen


def test_a_migrated_config_has_every_key_of_todays():
    """Or a stored run would take a new key's default, which is free to change."""
    today = flatten(asdict(settings()))
    open_sections = ("model", "backbone", "denoiser", "planner", "task")
    for run in (RELEASE / "run", RELEASE_3 / "runs/cloud_flow", RELEASE_5 / "runs/flow"):
        stored = flatten(RunFolder(run).read_record().config)
        assert {key for key in set(today) ^ set(stored) if not is_under(key, open_sections)} == set()


@pytest.mark.parametrize("name", METHODS)
def test_a_migrated_method_has_every_key_of_todays(name):
    words = METHODS[name]["command"]
    today = flatten(asdict(settings(*words)))
    stored = flatten(RunFolder(RELEASE_5 / "runs" / name).read_record().config)
    assert set(stored) == set(today)

    description, _ = bundle.read(RELEASE_5 / "bundles" / name)
    for group, component in registry.components_in("model", description["model"]):
        taken = {parameter.name for parameter in registry.parameters_of(registry.find(group, component["name"]))}
        offered = {key.split(".")[1] for key in today if key.startswith(f"{group}.")}
        assert taken & offered <= set(component), group


def test_stored_weights_keep_their_prediction_target_in_a_branch_and_in_fine_tuning(release_3, capsys):
    words = RUNS["cloud_flow"]["command"]
    starts = {
        "new": [],
        "branch": ["resume_from=runs/cloud_flow/latest-rank0.pt"],
        "tuned": ["load_path=bundles/cloud_flow"],
    }
    for name, start in starts.items():
        assert command(capsys, "train", *words, *start, f"run_name={name}").code == 0
    targets = [pfp.load(f"runs/{name}").description["model"]["prediction"] for name in starts]
    assert targets == ["target", "velocity", "velocity"]


def test_a_stored_run_refuses_another_value_method_or_task(release_3, capsys):
    words = RUNS["pusht_flow"]["command"]
    for change, key in {"optimizer.lr=0.5": "optimizer.lr", "model=diffusion": "model.name"}.items():
        assert f"{key}: was" in command(capsys, "train", *words, change).err
    assert "model.name: was" in command(capsys, "train", "+experiment=pusht_vqbet", *words[1:]).err


def test_a_finished_run_is_still_finished_and_its_results_are_tied_to_it(release_3, capsys):
    before = {file: file.read_bytes() for file in Path("finished").rglob("*") if file.is_file()}
    outcome = command(capsys, "train", *RUNS["pusht_flow"]["command"], "ckpt_dir=finished")
    assert "already finished" in outcome.out and "success 0/2" in outcome.out
    assert {file: file.read_bytes() for file in before} == before
    for run in (Path("finished/pusht_flow"), RELEASE / "run"):
        evaluation = Evaluation.open(run)
        assert (evaluation.run.path, evaluation.step) == (run.absolute(), 4)
        assert evaluation.results["bundle_hash"] == bundle.model_hash(pfp.load(run))
        assert command(capsys, "report", f"runs={run}").code == 0


def test_its_results_are_read():
    assert "success 0/3" in report(read_results(RELEASE / "run/rollouts/final/results.json"), RELEASE)


def test_a_stored_score_gets_todays_wider_interval():
    file = RELEASE / "run/rollouts/final/results.json"
    assert read_results(file)["score_interval"][1] > 0.5 > read_json(file)["score_interval"][1]  # Of three episodes.


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("tests/fixtures/release_*/**/model.json")), ids=lambda file: "/".join(file.parts[-4:-1])
)
def test_a_migrated_model_leaves_no_setting_to_a_constructors_default(file):
    only_where_used = {"language", "clip"}
    for group, stored in registry.components_in("model", upgraded("bundle", read_json(file), file)["model"]):
        parameters = registry.parameters_of(registry.find(group, stored["name"]))
        with_defaults = {parameter.name for parameter in parameters if parameter.default is not parameter.empty}
        assert with_defaults - only_where_used <= set(stored)


def test_its_robomimic_file_holds_what_its_zarr_does():
    stored, source = (pfp.open_episodes(RELEASE / name) for name in ("demos.hdf5", "demos.zarr"))
    assert list(stored.lengths) == list(source.lengths)
    for key in source.columns:
        np.testing.assert_array_equal(stored.read(key, 1), source.read(key, 1))


def test_its_action_errors_are_measured_again_under_the_same_keys(tmp_path, capsys):
    arguments = [f"checkpoint={RELEASE}/run", f"data_path={RELEASE}/demos.zarr", f"out={tmp_path}"]
    assert command(capsys, "eval", *arguments).code == 0
    stored, new = (flatten(read_json(folder / "action_errors.json")) for folder in (RELEASE, tmp_path))
    assert set(stored) <= set(new)
    errors = {key: value for key, value in stored.items() if ".errors." in key}
    assert errors and {key: new[key] for key in errors} == pytest.approx(errors, rel=1e-3)


def test_a_stored_export_still_runs_as_a_graph_and_says_how_to_drive_with_it():
    session = onnxruntime.InferenceSession(RELEASE_2 / "policy.onnx")
    frames, noise = (port.shape[1:] for port in session.get_inputs())
    inputs = {
        "obs/state": np.broadcast_to(np.float32([200, 210, 300, 310, 1]), (1, *frames)),
        "noise": np.random.default_rng(0).standard_normal((1, *noise), np.float32),
    }
    np.testing.assert_allclose(session.run(None, inputs)[0][0, 0], [212.5225, 195.6488], atol=1e-2)
    with pytest.raises(pfp.PfpError, match=r"earlier release.*pfp export run_name=NAME out=policy_2\.onnx"):
        pfp.ExportedController(RELEASE_2 / "policy.onnx")


@pytest.mark.parametrize("name", read_json(RELEASE_2 / "outputs.json"))
def test_each_kind_of_bundle_gives_what_it_gave(name):
    found = output_of(RELEASE_2 / name, RELEASE_2 / "recording.zarr")
    np.testing.assert_allclose(found, read_json(RELEASE_2 / "outputs.json")[name], atol=1e-3)


def test_a_recording_takes_more_episodes(tmp_path):
    path = shutil.copytree(RELEASE_2 / "recording.zarr", tmp_path / "recording.zarr")
    stored = pfp.open_episodes(RELEASE_2 / "recording.zarr")
    with pfp.Recorder(path, control_hz=10) as recorder:
        recorder.add({key: stored.read(key, 0)[1] for key in stored.columns})
    longer = pfp.open_episodes(path)
    assert list(longer.lengths) == [2, 1]
    for key in stored.columns:
        np.testing.assert_array_equal([*longer.read(key, 0), *longer.read(key, 1)], stored.read(key, 0)[[0, 1, 1]])


def test_metrics_of_a_later_version_are_refused_and_kept(tmp_path, capsys):
    run = shutil.copytree(RELEASE / "run", tmp_path / "run")
    later = (run / "metrics.jsonl").read_text().replace('"format_version": 1', '"format_version": 2')
    (run / "metrics.jsonl").write_text(later)
    with pytest.raises(pfp.PfpError, match=r"metrics\.jsonl has format_version 2"):
        train(run, *OPTIONS, "max_duration=5ba")
    assert (run / "metrics.jsonl").read_text() == later and (run / "final").exists()
    assert command(capsys, "report", f"runs={run}").code == 2
