import re
import shlex
import shutil
import signal
from unittest import mock

import pytest

import pfp
from pfp.cli.sweeps import sweep_run_name
from pfp.evaluation.video import filmstrip
from tests.commands import QUICK_ROLLOUTS, TINY, TYPED_TINY, at_step, command, execute, results


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train data_path=nowhere", "no dataset at"),
        ("train task=real", "Pass data_path="),
        ("train epocs=3", "no key 'epocs'. Did you mean 'epochs'"),
        ("check data_path=demos.zarr task.render=stock", "until task= names a task that has it"),
        ("collect task=square +task.is_recording=true out=demos.zarr", "has no setting 'is_recording'"),
        ("collect task=wall +task.trained_on=[a] out=demos.zarr", "has no setting 'trained_on'"),
        ("train +epocs=3", "no key 'epocs'. Did you mean 'epochs'"),
        ("train rollout.episode=3", "Did you mean 'rollout.episodes'"),
        ("train denoiser.widht=3", "Did you mean 'denoiser.width'"),
        ("train task=lfit", "Did you mean 'lift'"),
        ("train experiment=pusht_flow", "+experiment="),
        ("train +experiment=pusht_flwo", "Did you mean 'pusht_flow'"),
        ("train epochs=many", "epochs has a wrong value"),
        ("train rollout.timeout=inf", "must be finite"),
        ("train task=pusht task.mirror=no data_path={pusht}", "true or false"),
        ("train task=real data_path={arm} model.loss_weights.position=-1", "at least 0"),
        ("train task=real data_path={arm} trainer.ddp_sync_strategy=foo", "is not known"),
        ("train epochs", "Write key=value"),
        ("train max_duration=2000", "such as 500ba"),
        ("train obs_mode=smell", "obs_mode=smell is not known"),
        ("train n_pred_steps=8 n_action_steps=9", "more than n_pred_steps"),
        ("train run_name=../out", "one folder's name"),
        ("train run_name=/tmp/out", "one folder's name"),
        ("train rollout.first_seed=50005", "overlap"),
        ("train task=lift data_path={pusht}", "does not fit task=lift"),
        ("train task=pusht data_path={arm}", "does not fit task=pusht"),
        ("train task=real data_path={arm} backbone=state obs_mode=pcd", "cannot read the cloud"),
        ("train task=real data_path={arm} device=cuda:99", "not available"),
        ("train task=real data_path={arm} device=cpu precision=fp16", "only on CUDA"),
        ("train task=real data_path={arm} +model.step=3", "Did you mean 'steps'"),
        ("train task=real data_path={arm} optimizer.beta=0.9", "Did you mean 'betas'"),
        ("train task=real data_path={arm} lr_scheduler.name=cos", "lr_scheduler.name=cos is not known"),
        ("train task=real data_path={arm} trainer.autoresume=false", "would break pfp's promise"),
        ("train task=real data_path={arm} load_path=nowhere", "no run, bundle or checkpoint"),
        ("train task=real data_path={arm} dataset.crop_box=[5,5,5,6,6,6]", "no points inside dataset.crop_box"),
        ("train task=real data_path=[{arm},{pusht}]", "has no column 'robot_state'"),
        ("train task=real data_path={arm} dataset.weights=[1,2]", "names 1 datasets"),
        ("train task=real data_path={arm} dataset.filter_key=train", "for robomimic and LIBERO"),
        ("check data_path={arm}", "Name the simulator"),
        ("convert data_path={arm} out=new.npz", "must end in .zarr"),
        ("convert data_path={arm} out={arm}", "nothing is overwritten"),
        ("convert data_path={arm} out=new.hdf5", "needs actions"),
        ("cache clean", "pfp cache clear"),
        ("eval", "run_name= and checkpoint="),
        ("eval run_name=nothing", "no run 'nothing'"),
        ("eval checkpoint={run}", "no simulator"),
        ("eval checkpoint={run} task=pusht", "pusht simulator has no 'robot_state'"),
        ("eval checkpoint={run} out={run}/config.yaml", "nothing is overwritten"),
        ("collect", "Pass out="),
        ("collect task=pusht out=new", "no scripted expert"),
        ("collect out={arm}", "nothing is overwritten"),
    ],
)
def test_a_mistake_gets_a_short_error_and_leaves_nothing(
    capsys, tmp_path, arm_data, pusht_data, arm_run, arguments, message
):
    outcome = command(capsys, *arguments.format(arm=arm_data, pusht=pusht_data, run=arm_run).split())
    assert outcome.code == 2 and message in outcome.err and len(outcome.err.splitlines()) <= 3
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("name", "text"), [("train", "| can | cube |"), ("eval", "or best"), ("collect", "out: ")])
def test_help_explains_the_keys(capsys, name, text):
    assert text in command(capsys, name, "--help").out


def test_help_explains_the_chosen_options_and_those_that_they_inherit_from(capsys):
    printed = command(capsys, "train", "task=wall", "seed=3", "+experiment=pusht_flow", "--help").out
    assert re.findall(r"^# (\w+/\w+)$", printed, re.MULTILINE) == [
        "task/wall",
        "task/point_maze",
        "experiment/pusht_flow",
    ]
    assert "other_room: false  # " in printed and "not one of pfp's" not in printed
    assert command(capsys, "train", "model=acct", "--help").out.endswith("Did you mean 'act'?\n")


def test_a_run_without_a_name_prints_the_command_that_resumes_it(capsys, arm_data, tmp_path):
    data = shutil.copytree(arm_data, tmp_path / "Zoë's demos, (v2)")
    with at_step(3, lambda _: signal.raise_signal(signal.SIGINT)):
        stopped = command(capsys, "train", *TINY, "task=real", f"data_path={data}", "epochs=1", "ckpt_dir=my runs, é")
    assert stopped.code == 75
    again = shlex.split(stopped.err.partition("To continue: ")[2])
    assert again[0] == "pfp" and "Resuming from step 3" in command(capsys, *again[1:]).out
    assert len(list(tmp_path.glob("my runs, é/*/final"))) == 1


def test_a_sweep_gives_each_job_its_own_run(capsys, arm_data, tmp_path):
    arguments = ["train", "-m", "task=real", f"data_path={arm_data}", "max_duration=2ba", "run_name=try"]
    assert command(capsys, *arguments, "seed=1,2").code == 0
    assert sorted(path.parent.name for path in tmp_path.glob("ckpt/*/final")) == [
        "try-seed=1,task=real",
        "try-seed=2,task=real",
    ]
    assert command(capsys, *arguments, "seed=2,1", "dataloader.num_workers=0").out.count("already finished") == 2


def test_a_signal_stops_the_whole_sweep_whose_quoted_values_name_their_runs(capsys, arm_data, tmp_path):
    with at_step(1, lambda _: signal.raise_signal(signal.SIGTERM)):
        stopped = command(capsys, "train", "-m", "task=real", f"data_path={arm_data}", "max_duration='2ba','4ba'")
    (run,) = tmp_path.glob("ckpt/sweep*")
    assert stopped.code == 75 and "2ba" in run.name


def test_sweep_names_stay_apart_and_inside_the_folder():
    names = {sweep_run_name("s", [f"data_path={path}"], {"data_path"}) for path in ("../a/b", "../a_b", "../a b")}
    assert len(names) == 3 and not any("/" in name for name in names)


@pytest.mark.slow
def test_a_fresh_eval_repeats_the_rollouts_of_training(capsys, pusht_data, tmp_path):
    rollouts = ["rollout.max_steps=40", "rollout.num_envs=2", "device=cpu"]
    arguments = ["task=pusht", f"data_path={pusht_data}", "max_duration=10ba", "run_name=run"]
    assert command(capsys, "train", *TYPED_TINY, *arguments, *QUICK_ROLLOUTS, *rollouts).code == 0
    execute("python", "eval/eval.py", f"ckpt_dir={tmp_path}/ckpt", "run_name=run", *rollouts, "rollout.episodes=3")
    (fresh,) = tmp_path.glob("ckpt/run/eval/*")
    of_training = results(tmp_path / "ckpt/run/rollouts/final")
    del of_training["selection"]  # Only training has played the selection episodes.
    assert results(fresh) == {**of_training, "source": "../.."}
    assert len({episode["score"] for episode in results(fresh)["episodes"]}) > 1

    selection = ["rollout.episodes=2", "rollout.first_seed=50000", "rollout.videos=1", "rollout.in_process=true"]
    again = command(capsys, "eval", "checkpoint=ckpt/run/latest-rank0.pt", *rollouts, *selection, "out=again")
    assert results(tmp_path / "again") == {**results(tmp_path / "ckpt/run/rollouts/step-10"), "source": mock.ANY}
    assert "may be seen" in again.err
    shorter = command(capsys, "eval", "run_name=run", *selection, "rollout.max_steps=1")
    assert "own scores used rollout.max_steps=40" in shorter.err


def test_the_default_job_collects_trains_and_films_without_opengl(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    rollouts = ["rollout.episodes=0", "rollout.final_episodes=1", "rollout.max_steps=4"]
    outcome = command(capsys, "train", *TINY, "task.demos=1", "epochs=1", *rollouts, "run_name=demo")
    assert outcome.code == 0 and "drawn from ray-cast depth" in outcome.err
    *_, score, video = outcome.out.splitlines()
    assert "EMA weights: success 0/1" in score
    red, green, _ = filmstrip(tmp_path / video.removeprefix("Video: "), 1).astype(int).transpose(2, 0, 1)
    assert 100 < (red - green > 60).sum() < 3000  # The cube.


@pytest.mark.long
def test_eval_refuses_the_keys_of_collecting_and_compares_only_with_scores_that_exist(capsys, tmp_path):
    unscored = ["rollout.episodes=0", "rollout.final_episodes=0", "max_duration=1ba", "run_name=run"]
    recipe = ["task=square", "task.demos=1", "obs_mode=state", "backbone=state", "dataset.train_fraction=1"]
    assert command(capsys, "train", *recipe, *unscored).code == 0
    brief = ["eval", "run_name=run", "rollout.episodes=1", "rollout.max_steps=1", "rollout.videos=0"]
    assert "task.mishaps has no effect" in command(capsys, *brief, "task.mishaps=0.5").err
    outcome = command(capsys, *brief, "rollout.in_process=true")
    assert outcome.code == 0 and "own scores" not in outcome.err


def test_collect_writes_the_columns_of_a_mode(capsys, tmp_path):
    assert command(capsys, "collect", "episodes=1", "obs_mode=state", "out=demos.zarr").code == 0
    assert list(pfp.open_episodes(tmp_path / "demos.zarr").columns) == ["action", "cube_pose", "robot_state", "seed"]


def test_data_alone_is_trained_without_a_simulator_and_the_same_command_continues(pusht_data, tmp_path, capsys):
    keys = [f"data_path={pusht_data}", f"ckpt_dir={tmp_path}", "run_name=mine", "obs_mode=state", "denoiser.width=8"]
    assert "So task=real" in command(capsys, "train", *keys, "max_duration=1ba").out
    outcome = command(capsys, "train", *keys, "max_duration=2ba")
    assert outcome.code == 0 and "Extending" in outcome.out, outcome
