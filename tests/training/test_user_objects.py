"""A user's own callbacks, algorithms and loggers, Composer's stock ones, and the Trainer's arguments."""

import inspect
import json
import re
import sys
from unittest import mock

import pytest
import torch
from composer import Trainer
from composer.algorithms import BlurPool, GradientClipping
from composer.callbacks import CheckpointSaver, EarlyStopper, LoadCheckpoint
from composer.core import Algorithm, Callback, Event
from composer.loggers import TensorboardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pfp
from pfp.runs.checkpoint import load_plain_data
from pfp.training.callbacks.bundles import BundleWriter
from pfp.training.engine.trainer_options import trainer_options
from tests.commands import Killed, assert_same_run, command, last_state, metrics
from tests.user_objects import BatchCounter, DriftingNoise, KillAt

IN_YAML = """
callbacks:
  ones: {_target_: tests.user_objects.BatchCounter}
  tens: {_target_: tests.user_objects.BatchCounter, increment: 10}
algorithms:
  noise: {_target_: tests.user_objects.DriftingNoise}
  clip: {_target_: composer.algorithms.GradientClipping, clipping_type: value, clipping_threshold: 0.01}
loggers:
  board: {_target_: composer.loggers.TensorboardLogger, log_dir: boards}
"""


@pytest.fixture
def tiny(arm_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = ["task=real", f"data_path={arm_data}", "obs_mode=state", "dataloader.batch_size=16"]
    return [
        *data,
        "denoiser.width=16",
        "max_duration=12ba",
        "save_interval=4ba",
        "validation.interval=6ba",
        "device=cpu",
    ]


def in_python():
    return {
        "callbacks": [BatchCounter(), BatchCounter(10)],
        "algorithms": [DriftingNoise(), GradientClipping("value", 0.01)],
        "loggers": [TensorboardLogger("boards")],
    }


def test_they_run_together_from_yaml_and_from_python_and_resume_exactly(tiny, tmp_path, capsys):
    unbroken = pfp.train([*tiny, "run_name=unbroken"], **in_python())
    assert (metrics(unbroken)[-1]["count_by_1"], metrics(unbroken)[-1]["count_by_10"]) == (12, 120)
    assert metrics(unbroken)[0]["loss/train/total"] != metrics(pfp.train(tiny))[0]["loss/train/total"]

    first_objects = in_python()
    first_objects["callbacks"].append(KillAt(7))
    with pytest.raises(Killed):
        pfp.train([*tiny, "run_name=python"], **first_objects)
    objects = in_python()
    assert_same_run(pfp.train([*tiny, "run_name=python"], **objects), unbroken)
    assert [(type(counter), counter.count) for counter in objects["callbacks"]] == [
        (BatchCounter, 12),
        (BatchCounter, 120),
    ]

    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/objects.yaml").write_text(IN_YAML)
    words = ["train", "--config-dir", tmp_path, "+experiment=objects", *tiny, "run_name=yaml"]
    with pytest.raises(Killed):
        command(capsys, *words, "+callbacks.kill._target_=tests.user_objects.KillAt", "+callbacks.kill.step=10")
    ones, tens = IN_YAML.splitlines(keepends=True)[2:4]
    (tmp_path / "experiment/objects.yaml").write_text(IN_YAML.replace(ones + tens, tens + ones))
    assert command(capsys, *words).code == 0
    assert_same_run(tmp_path / "ckpt/yaml", unbroken)

    board = EventAccumulator(str(tmp_path / "boards/unbroken")).Reload()
    logged = [event.value for event in board.Scalars("loss/train/total")]
    assert logged == pytest.approx([row["loss/train/total"] for row in metrics(unbroken)])


def test_nothing_is_built_because_a_stored_run_names_it(tiny, tmp_path):
    counter = "+callbacks.ones._target_=tests.user_objects.BatchCounter"
    noise = "+algorithms.noise._target_=tests.user_objects.DriftingNoise"
    options = [*tiny, "run_name=run"]
    with pytest.raises(Killed):
        pfp.train([*options, counter, noise], callbacks=[KillAt(5)])

    record_file = tmp_path / "ckpt/run/run.json"
    record = json.loads(record_file.read_text())
    planted = {"_target_": "pathlib.Path.touch", "_args_": [{"_target_": "pathlib.Path", "_args_": ["planted"]}]}
    record["config"]["loggers"]["planted"] = record["config"]["callbacks"]["planted"] = planted
    record["config"]["trainer"]["profiler"] = planted
    record_file.write_text(json.dumps(record))

    with pytest.raises(pfp.PfpError, match=r"algorithms\.noise\._target_: was"):
        pfp.train([*options, counter])
    with pytest.raises(pfp.PfpError, match=r"callback 'ones', a BatchCounter.*\+callbacks\.ones=null"):
        pfp.train([*options, noise])
    run = pfp.train([*options, noise, "+callbacks.ones=null"])
    assert (run / "final").exists() and not (tmp_path / "planted").exists()


def test_composer_evaluates_no_text_from_a_checkpoint(tiny, tmp_path):
    with pytest.raises(Killed):
        pfp.train([*tiny, "run_name=run"], callbacks=[KillAt(5)])
    file = (tmp_path / "ckpt/run/latest-rank0.pt").resolve()
    stored = load_plain_data(file)
    stored["state"]["algorithms"].append(("BlurPool", {"repr": "BlurPool() and open('planted', 'w').close()"}))
    torch.save(stored, file)
    assert len(metrics(pfp.train([*tiny, "run_name=run"]))) == 12
    assert not (tmp_path / "planted").exists()


@pytest.mark.parametrize("killed", ["never", "while waiting", "before the final model"])
def test_an_early_stopper_ends_the_run_at_the_same_step_however_it_is_killed(tiny, killed):
    options = [*tiny, "run_name=run", "optimizer.lr=0", "validation.interval=2ba", "max_duration=40ba"]

    def stopper():
        return EarlyStopper("action_error", "valid", patience="7ba")

    if killed == "while waiting":
        with pytest.raises(Killed):
            pfp.train(options, callbacks=[stopper(), KillAt(9)])
    if killed == "before the final model":
        write = BundleWriter.write

        def write_unless_final(writer, name, *arguments, **notes):
            return mock.Mock(side_effect=Killed)() if name == "final" else write(writer, name, *arguments, **notes)

        with mock.patch.object(BundleWriter, "write", write_unless_final), pytest.raises(Killed):
            pfp.train(options, callbacks=[stopper()])

    run = pfp.train(options, callbacks=[stopper()])
    # The best is at step 2, and the first validation more than 7 steps later at step 10.
    assert [row["step"] for row in metrics(run)] == list(range(1, 11))
    assert last_state(run)["timestamp"]["Timestamp"]["batch"] == 10
    (run / "final/model.json").unlink()
    assert pfp.load(pfp.train(options)).spec.keys == ("robot_state",) and len(metrics(run)) == 10


def test_the_profiler_another_saver_and_other_arguments_of_the_trainer_work(tiny, tmp_path):
    schedule = "{_target_:composer.profiler.cyclic_schedule,wait:0,warmup:0,active:1}"
    handler = "{_target_:composer.profiler.JSONTraceHandler,folder:traces}"
    profiler = f"{{_target_:composer.profiler.Profiler,schedule:{schedule},trace_handlers:[{handler}]}}"
    options = [*tiny, f"trainer.profiler={profiler}", "trainer.auto_log_hparams=true", "trainer.save_metrics=true"]
    options += [
        "trainer.profiler.sys_prof_cpu=false",
        "trainer.profiler.torch_prof_folder=torch_traces",
        "run_name=run",
    ]
    run = pfp.train([*options, "max_duration=3ba"], callbacks=[CheckpointSaver("copies", save_interval="3ba")])

    events = json.loads((tmp_path / "traces/merged_trace.json").read_text())
    assert {"event/forward", "aten::linear"} <= {event["name"] for event in events}
    assert any((tmp_path / "copies").glob("*-ba3-*.pt")) and (run / "ep0-ba3-rank0.pt").exists()
    assert len(metrics(pfp.train([*tiny, "run_name=run", "+callbacks.CheckpointSaver=null"]))) == 12


def test_mlflow_gets_the_metrics(tiny, tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    logger = "+loggers.flow={_target_:composer.loggers.MLFlowLogger,experiment_name:robots,log_system_metrics:false}"
    hook = sys.excepthook
    run = pfp.train([*tiny, logger, "+loggers.flow.synchronous=true", "max_duration=3ba"])
    (logged,) = mlflow.search_runs(experiment_names=["robots"], output_format="list")
    assert logged.data.metrics["loss/train/total"] == pytest.approx(metrics(run)[-1]["loss/train/total"])
    assert logged.info.status == "FINISHED" and sys.excepthook is hook


class HoldsAnObject(Callback):
    def state_dict(self):
        return {"pattern": re.compile("any object")}


class AddsALayer(Algorithm):
    def match(self, event, state):
        return event == Event.INIT

    def apply(self, event, state, logger):
        state.model.added = torch.nn.Linear(1, 1)


@pytest.mark.parametrize(
    ("overrides", "objects", "message"),
    [
        (["+algorithms.ema._target_=composer.algorithms.EMA"], {}, "promise that a run publishes"),
        ([], {"algorithms": [BlurPool()]}, "promise that a bundle loads by itself"),
        ([], {"algorithms": [AddsALayer()]}, "promise that a bundle loads by itself"),
        ([], {"callbacks": [HoldsAnObject()]}, "promise that a checkpoint loads without running code"),
        ([], {"callbacks": [DriftingNoise()]}, "must be a composer Callback"),
        ([], {"callbacks": BatchCounter()}, "must be a list"),
        (["+callbacks.speed.window_size=3"], {}, r"needs its class, as in \+callbacks.speed._target_="),
        (["+callbacks.speed._target_=composer.callbacks.Sped"], {}, "callbacks.speed cannot be built"),
        (["+callbacks.a._target_=tests.user_objects.KillAt"], {}, "callbacks.a cannot be built.*'step'"),
        ([], {"callbacks": [LoadCheckpoint("any.pt")]}, "known to hold no code"),
        (["+algorithms.freeze._target_=composer.algorithms.LayerFreezing"], {}, "equals an unbroken one"),
        (["+algorithms.mix._target_=composer.algorithms.MixUp"], {}, "is for classifiers"),
        ([], {"callbacks": [EarlyStopper("action_eror", "valid")]}, "monitor.*action_error"),
        ([], {"callbacks": [EarlyStopper("action_error", "eval")]}, "dataloader_label.*valid"),
        (["trainer.console_log_interval=5ba"], {}, "log_to_console is not true"),
        (["trainer.console_log_interval=foo", "trainer.log_to_console=true"], {}, "a time such as"),
        (["trainer.python_log_level=foo"], {}, "python_log_level"),
        (["trainer.eval_subset_num_batches=x"], {}, "eval_subset_num_batches"),
        (["trainer=null"], {}, "must hold the Trainer's arguments"),
        (["trainer.save_folder=elsewhere"], {}, "promise that no kill or full disk loses a run.*ckpt_dir="),
    ],
)
def test_refusals_say_which_promise_or_mistake(tiny, overrides, objects, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.train([*tiny, *overrides], **objects)


def test_each_argument_of_the_trainer_passes_or_names_a_promise():
    passed = set()
    for name in inspect.signature(Trainer).parameters:
        try:
            trainer_options({name: None}, {}, torch.device("cpu"))
            passed.add(name)
        except pfp.PfpError as error:
            assert "would break pfp's promise that" in str(error)
    assert {"profiler", "algorithm_passes", "precision_config", "save_metrics", "train_dataloader_label"} <= passed
