"""The example's policy that reads raw text and a reward column, through each command that its author would try."""

import json

import numpy as np
import pytest

import pfp
from pfp.data.writing.writer import ZarrWriter, write_zarr
from tests.cli.test_plugins import EXAMPLE
from tests.commands import TYPED_TINY, command, execute, metrics
from tests.deploy.test_server import serving

PLUGIN = "plugins=[pfp_reach.rewarded]"
WAYS = {"Go right.": 1.0, "Go left.": -1.0}


def write_demos(path, seed=0, rewarded=True):
    """Every third episode goes against its instruction, and gets no reward."""
    generator = np.random.default_rng(seed)
    episodes = []
    told = []
    for number in range(18):
        sentence = list(WAYS)[number % 2]
        obeys = number % 3 > 0
        actions = (1 if obeys else -1) * WAYS[sentence] + generator.normal(0, 0.01, (10, 1))
        episodes.append({"state": generator.uniform(-1, 1, (10, 2)), "action": actions})
        if rewarded:
            episodes[-1]["next.reward"] = np.full(10, float(obeys))
        told.append({"instruction": sentence})
    write_zarr(path, episodes, {})
    ZarrWriter(path).describe_episodes(told)
    return path


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rewarded")
    model = [PLUGIN, "model=rewarded", "model.reward=next.reward", "model.width=32", "n_pred_steps=4"]
    return ["task=real", f"data_path={write_demos(folder / 'data')}", f"ckpt_dir={folder}", *model, *TYPED_TINY]


@pytest.fixture(scope="module")
def run(options):
    return pfp.train([*options, "max_duration=120ba", "optimizer.lr=1e-2", "validation.interval=1dur", "run_name=run"])


def test_it_does_what_was_rewarded_for_each_sentence_and_the_robot_gives_no_reward(run):
    robot = pfp.Controller(pfp.load(run))
    with serving(pfp.load(run)) as port:
        remote = pfp.RemoteController(f"ws://127.0.0.1:{port}")
        for sentence, way in {"go right": 1, "Now go LEFT!": -1}.items():
            for controller in (robot, remote):
                controller.reset(instruction=sentence)
                assert controller.act({"state": np.zeros(2)}) == pytest.approx([way], abs=0.3)  # Unweighted: 1/3.
        remote.close()


def test_it_is_scored_on_data_without_rewards_and_diagnosed_but_not_exported(run, capsys, tmp_path):
    data = write_demos(tmp_path / "data", seed=1, rewarded=False)
    named = [PLUGIN, f"checkpoint={run}"]
    assert command(capsys, "eval", *named, f"data_path={data}", "dataset.max_episodes=1", f"out={tmp_path}/e").code == 0
    assert json.loads((tmp_path / "e/action_errors.json").read_text())["held_out"]["episodes"]
    outcome = command(capsys, "diagnose", *named, f"out={tmp_path}/d")
    assert outcome.code == 0, outcome.err
    outcome = command(capsys, "export", *named, f"out={tmp_path}/policy.onnx")
    assert outcome.code == 2 and "raw text" in outcome.err and not (tmp_path / "policy.onnx").exists()


def test_it_is_fine_tuned_by_its_load_path_alone(run, tmp_path):
    words = [PLUGIN, "task=real", f"load_path={run}", f"ckpt_dir={tmp_path}", "max_duration=2ba", *TYPED_TINY]
    tuned = pfp.train([*words, f"data_path={write_demos(tmp_path / 'new', seed=1)}", "run_name=tuned"])
    assert pfp.load(tuned).spec.keys == ("state",)
    with pytest.raises(pfp.PfpError, match=r"reads the column 'next\.reward'"):
        pfp.train([*words, f"data_path={write_demos(tmp_path / 'bare', rewarded=False)}"])


def curves(run):
    rows = metrics(run)
    return [*(row["loss/train/total"] for row in rows), rows[-1]["metrics/valid/loss"]]


WEIGHTED = ["max_duration=3ba", "dataset.sample_weight=next.reward", "model.draws=2", "dataset.train_fraction=0.7"]


def test_microbatches_train_as_the_whole_batch_does(options):
    whole = pfp.train([*options, *WEIGHTED, "run_name=whole"])
    split = pfp.train([*options, *WEIGHTED, "run_name=split", "trainer.device_train_microbatch_size=3"])
    assert curves(split) == pytest.approx(curves(whole), rel=1e-4)


@pytest.mark.cluster
def test_two_ranks_train_as_one_does(options):
    whole = pfp.train([*options, *WEIGHTED, "run_name=one"])
    execute("composer", "-n", 2, "-m", "pfp", "train", *options, *WEIGHTED, "run_name=two", cwd=EXAMPLE)
    assert curves(whole.parent / "two") == pytest.approx(curves(whole), rel=1e-4)
