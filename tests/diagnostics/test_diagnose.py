"""Faults with known answers, in a toy: a point goes to a target that only its camera shows."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest

import pfp
from pfp.core.spec import Observation
from pfp.data.corrections import CorrectionSettings
from pfp.data.sampling.split import load_table_without_spikes
from pfp.data.sampling.windows import Windows
from pfp.data.settings import DatasetSettings
from pfp.diagnostics.causes.demonstrations import Demonstrations, open_demonstrations
from pfp.diagnostics.causes.deployment import deployment_findings
from pfp.diagnostics.causes.harm import HARMFUL_SCORE, rank_demonstrations
from pfp.diagnostics.causes.learning import brief_training, learning_findings, mean_errors
from pfp.diagnostics.causes.probe import Probe, probe
from pfp.diagnostics.causes.recording import idle_findings, replay_findings, timing_findings
from pfp.diagnostics.causes.retraining import Retraining
from pfp.diagnostics.causes.timing import fit_response
from pfp.diagnostics.causes.trials import Trial, robot_trials
from pfp.tasks.collect import collect
from pfp.tasks.metaworld.task import MetaWorldTask
from tests import datasets
from tests.commands import TYPED_TINY, command, settings, train

pytestmark = pytest.mark.filterwarnings("ignore::pfp.RangeWarning")
RETRAINING = Retraining(["run_name='mine'", "data_path='my data'", "max_duration=9ba"], "mine", steps=9, passes=2)
HOME = np.array([0.3, 1.0, -0.6])


def episodes_of(count=24, seed=0):
    generator = np.random.default_rng(seed)
    episodes = []
    for _ in range(count):
        target = generator.uniform(-1, 1, 2)
        moves = np.append(target, 1.0) / 20 + generator.normal(0, 0.01, (20, 3))
        states = HOME + np.cumsum(moves, axis=0) - moves + generator.normal(0, 0.003, (20, 3))
        front = np.zeros((20, 16, 16, 3), np.uint8) + np.uint8([10, 40, 120])
        front[:, :8, :, 0] = 128 + 100 * target[0]
        front[:, :, :5, 1] = 128 + 100 * target[1]
        episodes.append({"state": states, "action": moves, "front": front, "side": front.transpose(0, 2, 1, 3) // 2})
    return episodes


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diagnose")
    data = datasets.write(folder / "data", episodes_of())
    small = ["backbone=cnn_linear", "backbone.widths=[8,8,8]", "backbone.size=8", "model=act", "model.width=16"]
    small += ["model.mlp_size=16", "model.images.crop=1", "n_obs_steps=1", "dataloader.batch_size=32"]
    brief = ["max_duration=150ba", "optimizer.lr=5e-3", "validation.interval=1dur", "save_interval=1dur"]
    return train(folder / "run", "task=real", f"data_path={data}", *small, *brief)


@pytest.fixture(scope="module")
def model(run):
    return pfp.load(run)


@pytest.fixture
def demos_of(model, tmp_path):
    def demos_of(episodes, spec=model.spec):
        stored = pfp.open_episodes(datasets.write(tmp_path / "changed", episodes))
        table = load_table_without_spikes(stored, spec, DatasetSettings())
        return Demonstrations(stored, table, spec, np.arange(len(stored)) % 8 > 0, False)

    return demos_of


def at_steps(episode, steps, keys=("state", "action", "front", "side")):
    return {key: values[np.clip(steps, 0, 19)] if key in keys else values for key, values in episode.items()}


def paused(episode, at, steps):
    episode = at_steps(episode, np.insert(np.arange(20), at, [at] * steps))
    episode["action"][at : at + steps] = 0
    return episode


def test_a_healthy_run_raises_no_alarm_and_a_failed_episode_is_shown_where_it_left(run, tmp_path, capsys):
    episode = episodes_of(1, seed=5)[0]
    with pfp.Recorder(tmp_path / "robot.zarr") as recorder:
        for step in range(20):
            frame = {key: episode[key][step] for key in ("state", "front", "side")}
            recorder.add({**frame, "state": frame["state"] + 3 * (step >= 12)}, episode["action"][step])
        recorder.end_episode(success=False)
    assert "No cause of failure" in command(capsys, "diagnose", f"checkpoint={run}", f"out={tmp_path}/alone").out

    arguments = [f"checkpoint={run}", f"robot_episodes={tmp_path}/robot.zarr", f"out={tmp_path}/out"]
    assert "leaves the demonstrations at step 12" in command(capsys, "diagnose", *arguments).out
    assert "data:image/png" in (tmp_path / "out/report.html").read_text()
    assert len(json.loads((tmp_path / "out/diagnosis.json").read_text())["ranking"]) == 24
    assert "nothing is overwritten" in command(capsys, "diagnose", *arguments).err
    assert "no simulator" in command(capsys, "diagnose", f"checkpoint={run}", "rollouts=2").err
    other = datasets.write(tmp_path / "other", episodes_of(3, seed=9))
    assert "trained on no episode" in command(capsys, "diagnose", f"checkpoint={run}", f"data_path={other}").err


@pytest.mark.parametrize(("late", "offset"), [(0, None), (-1, None), (2, 2), (5, 5)])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_late_actions_are_measured(demos_of, late, offset, is_absolute):
    episodes = episodes_of()
    for episode in episodes if is_absolute else ():
        episode["action"] += episode["state"]
    demos = demos_of([at_steps(episode, np.arange(20) - late, ["action"]) for episode in episodes])
    commands = [finding.command for finding in timing_findings(fit_response(demos), demos, RETRAINING)]
    expected = (
        f"pfp train 'data_path='\"'\"'my data'\"'\"'' max_duration=9ba dataset.action_offset={offset} "
        "run_name=mine_action_offset"
    )
    assert commands == ([expected] if offset else [])


@pytest.mark.parametrize(("is_exact", "count", "is_named"), [(True, 5, True), (False, 5, False), (False, 10, True)])
def test_a_few_episodes_show_a_shift_only_by_an_exact_fit(demos_of, is_exact, count, is_named):
    episodes = episodes_of(count)
    for episode in episodes if is_exact else ():
        episode["state"] = np.cumsum(episode["action"], axis=0) - episode["action"]
    demos = demos_of([at_steps(episode, np.arange(20) - 2, ["action"]) for episode in episodes])
    assert len(list(timing_findings(fit_response(demos), demos, RETRAINING))) == is_named


def test_idle_starts_are_named_and_can_be_trimmed(demos_of):
    demos = demos_of([paused(episode, at=0, steps=12) for episode in episodes_of()])
    (finding,) = idle_findings(demos, 4, RETRAINING)
    assert "for 12 steps" in finding.evidence and "dataset.trim_idle=true" in finding.command
    assert list(idle_findings(demos, 8, RETRAINING)) == []
    windows = Windows(
        load_table_without_spikes(demos.episodes, demos.spec, DatasetSettings(trim_idle=True)), [3, 5], demos.spec
    )
    assert [values.tolist() for values in windows.locate(np.array([0, 19, 20]))] == [[0, 0, 1], [12, 31, 12]]


def test_spoilt_demonstrations_rank_first_each_for_its_reason(model, demos_of):
    episodes = episodes_of()
    episodes[3] = paused(episodes[3], at=8, steps=12)
    episodes[7]["action"] += 0.05 * (-1) ** np.arange(20)[:, None]
    episodes[11] = at_steps(episodes[11], np.arange(7))
    episodes[15]["state"] += 2
    demos = demos_of(episodes)
    ranking = rank_demonstrations(demos, probe(model, demos), fit_response(demos))
    reasons = {suspect.number: suspect.reason for suspect in ranking[:4] if suspect.score >= HARMFUL_SCORE}
    assert set(reasons) == {3, 7, 11, 15}
    for number, reason in {3: "idle", 7: "jerky", 11: "cut short", 15: "unlike the rest"}.items():
        assert reason in reasons[number]


@pytest.mark.parametrize(
    ("trained", "held_out", "other_camera", "causes"),
    [
        (0.1, 0.2, 0.9, []),
        (1.0, 1.0, 1.0, ["training", "camera_ignored"]),
        (0.05, 1.2, 0.9, ["few_demonstrations"]),
        (0.1, 0.1, 0.1, ["camera_ignored"]),
    ],
)
def test_the_errors_tell_the_causes_apart(demos_of, trained, held_out, other_camera, causes):
    demos = demos_of(episodes_of())
    errors = np.where(demos.is_trained_on, trained, held_out)
    probed = Probe(np.arange(24), np.zeros(24, int), np.zeros((24, 1)), errors, np.ones(24), np.full(24, other_camera))
    means = mean_errors(probed, demos)
    assert [finding.cause for finding in learning_findings(means, probed, demos, RETRAINING)] == causes
    assert bool(list(brief_training(means, RETRAINING))) == (held_out <= 2 * trained)
    assert not list(brief_training(means, replace(RETRAINING, passes=100)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: {}, None),
        (lambda frame: {"front": frame["front"][..., ::-1]}, "'front' is BGR"),
        (lambda frame: {"front": frame["front"][::-1]}, "'front' is upside down"),
        (lambda frame: {"front": frame["side"]}, "shows what 'side' did"),
        (lambda frame: {"state": frame["state"][[1, 2, 0]]}, "another order: ['b', 'c', 'a']"),
        (lambda frame: {"state": np.degrees(frame["state"])}, "degrees for radians"),
        (lambda frame: {"state": frame["state"] + [0, 0, 2]}, "starts where no demonstration does"),
    ],
)
def test_a_robot_that_is_wired_otherwise_is_named(demos_of, change, message):
    starts = [{key: values[0] for key, values in episode.items()} for episode in episodes_of(3, seed=5)]
    trials = [Trial("", False, {0: [start | change(start)]}) for start in starts]
    findings = list(deployment_findings(trials, demos_of(episodes_of()), {"state": ["a", "b", "c"]}))
    assert [message in finding.evidence for finding in findings] == ([True] if message else [])


def test_replays_tell_a_shift_from_a_failure(tmp_path, model, demos_of):
    task = MetaWorldTask(tasks="drawer-open")
    collect(task, 2, tmp_path / "demos.zarr", num_envs=1)
    collected = pfp.open_episodes(tmp_path / "demos.zarr")
    episodes = [{key: collected.read(key, number) for key in collected.columns} for number in range(2)]
    spec = replace(model.spec, observations=(Observation("state", "vector", (39,)),), action_size=4, action_layout=None)

    def causes_after(change):
        demos = demos_of([{**episode, "action": change(episode["action"])} for episode in episodes], spec)
        return [finding.cause for finding in replay_findings(demos, task, 2, RETRAINING)[1]]

    assert causes_after(lambda actions: actions) == []
    assert causes_after(lambda actions: np.vstack([0 * actions[:3], actions[:-3]])) == ["timing"]
    assert causes_after(lambda actions: 0.3 * actions) == ["replay"]


def test_validation_episodes_that_lie_apart_count_as_held_out(model, tmp_path):
    datasets.write(tmp_path / "train", episodes_of()[:3])
    datasets.write(tmp_path / "valid", episodes_of(2, seed=9))
    demos = open_demonstrations(model, settings("task=real", f"data_path={tmp_path}"), 1)
    of_validation = probe(model, demos.validation)
    assert mean_errors(probe(model, demos), demos, of_validation)["policy, held out"] == of_validation.errors.mean()


def test_the_command_for_longer_training_drops_the_epochs_that_it_overrides():
    retraining = replace(RETRAINING, overrides=["epochs=2", "seed=1"])
    assert retraining.command("max_duration=45ba") == "pfp train seed=1 max_duration=45ba run_name=mine_max_duration"


def test_a_policy_that_has_learnt_nearly_all_need_not_beat_looking_up(demos_of):
    demos = demos_of(episodes_of())
    probed = Probe(np.arange(24), np.zeros(24, int), np.zeros((24, 1)), np.full(24, 0.013), np.full(24, 0.01), None)
    assert list(learning_findings(mean_errors(probed, demos), probed, demos, RETRAINING)) == []


def test_the_policy_is_not_judged_on_a_wait_that_the_run_left_out(model, demos_of):
    demos = demos_of([paused(episode, at=0, steps=12) for episode in episodes_of(8)])
    probed = probe(model, replace(demos, trims_idle=True, skipped_steps=np.full(8, 12)))
    assert (probed.steps.min(), probed.steps.max()) == (12, 31)


def test_each_advised_command_trains_a_run_like_todays(tmp_path, capsys):
    (tmp_path / "my conf/experiment").mkdir(parents=True)
    (tmp_path / "my conf/experiment/mine.yaml").write_text("n_obs_steps: 1\n")
    late = [at_steps(episode, np.arange(20) - 2, ["action"]) for episode in episodes_of(12)]
    data = datasets.write(tmp_path / "data", late)
    run = [f"ckpt_dir={tmp_path}", "run_name=mine"]
    words = ["train", "--config-dir", tmp_path / "my conf", "+experiment=mine", "task=real", f"data_path={data}", *run]
    words += ["obs_keys=[state]", "dataset.action_offset=0", *TYPED_TINY]
    for length in (1, 2):
        assert command(capsys, *words, f"max_duration={length}ba").code == 0

    lines = command(capsys, "diagnose", *run).out.splitlines()
    shifted, longer = (shlex.split(line)[1:] for line in lines if line.strip().startswith("pfp train"))
    assert "max_duration=2ba" in shifted
    assert [command(capsys, *advice).code for advice in (shifted, longer)] == [0, 0]
    assert "will not help" not in " ".join(lines)

    branch = [f"resume_from={tmp_path}/mine/latest-rank0.pt", "optimizer.lr=0.007", "max_duration=3ba"]
    assert command(capsys, "train", run[0], "run_name=branch", *branch).code == 0
    lines = command(capsys, "diagnose", run[0], "run_name=branch").out.splitlines()
    advice = next(shlex.split(line)[1:] for line in lines if line.strip().startswith("pfp train"))
    assert "optimizer.lr=0.007" in advice and command(capsys, *advice).code == 0


def record_takeovers(path, *takeovers):
    """Each is the step from which an operator drove, and whether the episode succeeded."""
    with pfp.Recorder(path) as recorder:
        for episode, (takeover, success) in zip(episodes_of(len(takeovers)), takeovers, strict=True):
            for step in range(20):
                frame = {key: episode[key][step] for key in ("state", "front", "side")}
                recorder.add({**frame, "intervention": np.array([step >= takeover])}, episode["action"][step])
            recorder.end_episode(success=success)
    return path


def test_an_operators_success_is_not_the_policys(model, tmp_path):
    path = record_takeovers(tmp_path / "a", (20, True), (12, True), (0, True))
    trials = robot_trials(model.spec, path, CorrectionSettings())
    assert [(trial.success, max(trial.histories)) for trial in trials] == [(True, 19), (False, 11)]
    with pytest.raises(pfp.PfpError, match="none shows the policy"):
        robot_trials(model.spec, record_takeovers(tmp_path / "b", (0, True)), CorrectionSettings())


def test_a_corrected_failure_is_judged_by_its_correction_and_is_no_suspect(model, tmp_path):
    path = record_takeovers(tmp_path / "a", (20, True), (12, False))
    demos = open_demonstrations(model, settings("task=real", f"data_path={path}"), 1)
    probed = probe(model, demos)
    assert probed.steps[probed.episodes == 1].tolist() == list(range(12, 20))
    assert max(suspect.score for suspect in rank_demonstrations(demos, probed, None)) < HARMFUL_SCORE
