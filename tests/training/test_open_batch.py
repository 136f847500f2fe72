"""What a batch holds beside the observations and actions: sample weights, declared columns, positions and raw text."""

import numpy as np
import pytest
import torch

import pfp
from pfp.data.writing.writer import ZarrWriter, write_zarr
from pfp.training.dataloading.batches import StepBatches
from pfp.training.job import load_job
from tests import datasets
from tests.commands import metrics, prepared, settings, train

STATE_ONLY = ["task=real", "backbone=state", "n_pred_steps=4", "denoiser.width=32"]


def two_ways(weights):
    """Episodes from the same states, of which the even ones go right and the odd ones left."""
    generator = np.random.default_rng(0)
    episodes = []
    for number in range(12):
        states = generator.uniform(-1, 1, (10, 2)).astype(np.float32)
        actions = np.full((10, 1), -1.0 if number % 2 else 1.0) + generator.normal(0, 0.01, (10, 1))
        episodes.append({"state": states, "action": actions, "quality": np.full(10, weights[number % 2])})
    return episodes


@pytest.mark.parametrize(("weights", "expected"), [((5.0, 0.0), 1), ((0, 2), -1)])
@pytest.mark.long
def test_a_policy_learns_only_what_has_weight_and_the_robot_is_not_asked_for_that(tmp_path, weights, expected):
    episodes = two_ways(weights)
    datasets.write(tmp_path / "data/train", episodes[:10])
    datasets.write(tmp_path / "data/valid", episodes[10:])  # One of each way.
    options = [*STATE_ONLY, f"data_path={tmp_path / 'data'}", "max_duration=800ba"]
    options += ["validation.interval=1dur", "dataloader.batch_size=32"]
    run = train(tmp_path / "run", *options, "dataset.sample_weight=quality")
    actions = [pfp.Controller(pfp.load(run), seed).act({"state": np.zeros(2)}) for seed in range(8)]
    assert (np.sign(actions) == expected).all() and np.median(actions) == pytest.approx(expected, abs=0.2)
    assert metrics(run)[-1]["metrics/valid/action_error"] < 0.1  # It would be about 2 if both ways counted.


def test_the_loss_is_the_mean_of_the_samples_losses_times_their_weights_over_the_mean_weight(tmp_path):
    data = datasets.write(tmp_path / "data", two_ways((3.0, 1.0)))
    options = [*STATE_ONLY, f"data_path={data}", "dataset.train_fraction=1", "model.draws=3"]
    model, batch = prepared([*options, "dataset.sample_weight=quality"], batch_size=16)
    weights = torch.where(batch["episode"] % 2 == 0, 1.5, 0.5)
    losses = model.sample_losses(model(batch), batch)["total"].reshape(16, 3)
    torch.testing.assert_close(model.loss(model(batch), batch)["total"], (losses * weights[:, None]).mean())


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64])
def test_a_column_of_flags_or_counts_can_be_averaged(dtype):
    values = torch.tensor([[1, 0, 1], [0, 1, 1]], dtype=dtype)
    recorded = torch.tensor([[True, True, False], [True, False, False]])
    assert pfp.Policy.mean_over_recorded(values, recorded).tolist() == [0.5, 0]


@pytest.mark.parametrize("n_weighted", [1, 2])
def test_what_is_held_out_has_weight_and_so_has_what_is_left(tmp_path, n_weighted):
    episodes = two_ways((0.0, 0.0))
    for episode in episodes[:n_weighted]:
        episode["quality"] = np.ones(10)
    options = [*STATE_ONLY, f"data_path={datasets.write(tmp_path / 'data', episodes)}", "dataset.sample_weight=quality"]
    for seed in range(4):
        data = load_job(settings(*options, f"dataset.split_seed={seed}")).data
        assert data.train.parts[0].sample_weights().any()
        assert data.valid is None if n_weighted == 1 else data.valid.parts[0].sample_weights().all()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.full(10, -1.0), "episode 3.* is -1 at step 0, and a weight cannot be below 0"),
        (np.full(10, np.nan), "episode 3.* has NaN"),
        (None, "is 0 for every training sample"),
    ],
)
def test_weights_that_cannot_be_trained_on_are_refused(tmp_path, values, cause):
    episodes = two_ways((0.0, 0.0))
    if values is not None:
        episodes[3]["quality"] = values
    data = datasets.write(tmp_path / "data", episodes)
    with pytest.raises(pfp.PfpError, match=cause):
        load_job(settings(*STATE_ONLY, f"data_path={data}", "dataset.sample_weight=quality"))
    with pytest.raises(pfp.PfpError, match="Did you mean 'quality'"):
        load_job(settings(*STATE_ONLY, f"data_path={data}", "dataset.sample_weight=qualty"))


def test_changed_weights_are_changed_data(tmp_path):
    paths = [datasets.write(tmp_path / str(weight), two_ways((weight, 1.0))) for weight in (1.0, 2.0)]
    jobs = [load_job(settings(*STATE_ONLY, f"data_path={path}", "dataset.sample_weight=quality")) for path in paths]
    assert jobs[0].data.fingerprint != jobs[1].data.fingerprint


@pfp.register("model", "echo")
class Echo(pfp.Policy):
    """Acts by the length of its instruction, and keeps what it was last told."""

    @staticmethod
    def declare(settings):
        return pfp.Declaration(columns=("reward", "success"), reads_text=True)

    def __init__(self, spec, **shared):
        super().__init__(spec, **shared)
        self.gain = torch.nn.Parameter(torch.ones(()))

    def encode(self, frames, rng_keys=None):
        self.told = self.texts(frames)
        return super().encode(frames, rng_keys)

    def forward(self, batch):
        return self.gain - self.training_inputs(batch)[1]

    def predict(self, features, noise, goal=None):
        return self.preprocessor.restore_actions(self.gain.expand_as(noise), features["anchor"])


SENTENCES = ["Go left.", "抓住杯子"]


@pytest.fixture
def echo(tmp_path):
    paths = []
    for dataset, lengths in enumerate([(6, 7, 8), (9, 5)]):
        episodes = datasets.numbered_episodes(lengths)
        for episode in episodes:
            episode["reward"] = episode["state"][:, 0].astype(np.int32 if dataset else np.float64) + 1000 * dataset
        paths.append(tmp_path / str(dataset))
        write_zarr(paths[-1], episodes, {})
        told = [{"instruction": SENTENCES[number % 2], "success": True} for number in range(len(lengths))]
        ZarrWriter(paths[-1]).describe_episodes(told)
    data = [f"data_path=[{paths[0]},{paths[1]}]", "dataset.train_fraction=1", "dataset.action_offset=0"]
    return ["task=real", *data, "model=flow", "~model", "+model={name:echo}", "n_pred_steps=4", "max_duration=2ba"]


def test_a_batch_says_where_each_sample_is_from_and_holds_the_declared_columns_there(echo):
    job = load_job(settings(*echo))
    batch = StepBatches(job.data.train, 35, seed=0, rank=0, world_size=1)[0]
    assert job.spec.keys == ("state",)
    torch.testing.assert_close(batch["obs/state"][:, -1, 0], 100.0 * batch["episode"] + batch["step"])
    expected = 1000 * batch["dataset"][:, None] - batch["action"][..., 0]
    torch.testing.assert_close(batch["columns/reward"], expected)
    assert batch["dataset"].sum() == 14 and batch["columns/success"].dtype == torch.bool
    assert Echo.texts(batch) == [SENTENCES[number % 2] for number in batch["episode"]]


def test_a_model_that_reads_text_is_told_any_sentence_with_no_text_model(echo, tmp_path):
    model = pfp.load(train(tmp_path / "run", *echo))
    robot = pfp.Controller(model, warn=False)
    robot.reset(instruction="Prends le café ☕")
    robot.act({"state": np.float32([3])})
    assert model.told == ["Prends le café ☕"]
    with pytest.raises(pfp.PfpError, match="takes 1,500 bytes"):
        robot.instruct("杯" * 500)
