from unittest import mock

import numpy as np
import pytest
import torch
import torchvision

import pfp
from pfp.data.sampling.windows import frames_of
from pfp.models.latent_world.image_metrics import ImageMetrics
from pfp.models.latent_world.slow_features import SlowFeatures
from pfp.nets.frozen_network import FrozenNetwork
from pfp.training.dataloading.cached_features import use_cached_features
from pfp.training.initialization.model import build_model
from pfp.training.job import load_job
from tests import datasets, pretrained
from tests.commands import last_state, metrics, prepared, settings, train
from tests.models.latent_world.conftest import sliding_episodes


def test_windows_group_their_actions_and_stay_inside_their_episodes(sliding):
    options = [
        *sliding,
        "n_obs_steps=3",
        "dataset.frameskip=2",
        "model.prediction_offset=2",
        "dataset.train_fraction=1",
    ]
    windows = load_job(settings(*options)).data.train
    episode = sliding_episodes()[0]
    assert len(windows) == 12 * (14 - 8)
    batch = windows.gather(np.array([5]), np.array([0]))
    np.testing.assert_array_equal(np.hstack([batch["obs/place"], batch["future/place"]])[0], episode["place"][5::2])
    np.testing.assert_array_equal(batch["action"][0], episode["action"][5:13])
    with pytest.raises(pfp.PfpError, match="spans 15 steps"):
        load_job(settings(*sliding, "dataset.frameskip=7"))


@pytest.mark.parametrize("variant", ["features", "tokens", "offset", "video"])
def test_no_frame_sees_a_later_frame_or_action(sliding, tmp_path, variant):
    extra = {
        "features": ["+model.repeats.place=3"],
        "tokens": ["model.join=tokens", "backbone.tokens=cls"],
        "offset": ["model.prediction_offset=2"],
        "video": [f"backbone.source={tmp_path}", "backbone.cache=false", "+backbone.clip=4"],
    }[variant]
    pretrained.save("vjepa2", tmp_path)
    model, batch = prepared([*sliding, "n_obs_steps=3", "dataset.frameskip=2", *extra])
    frames = frames_of(batch)
    actions = batch["action"].clone()
    changed = {key: torch.cat([values[:, :2], 1 - values[:, 2:]], dim=1) for key, values in frames.items()}
    actions[:, -2:] += 1
    before, after = (
        model.eval().predict(model.encode(seen), moves)
        for seen, moves in [(frames, batch["action"]), (changed, actions)]
    )
    for name in ("visual", "place"):
        assert torch.equal(before[name][:, :2], after[name][:, :2]) and not torch.equal(before[name], after[name])
    earlier = {key: torch.cat([1 - values[:, :1], values[:, 1:]], dim=1) for key, values in frames.items()}
    reads_clips = not torch.equal(model.encode(earlier)["visual"][:, 1], model.encode(frames)["visual"][:, 1])
    assert reads_clips == (variant == "video")


def test_the_loss_is_the_mean_over_all_but_the_action_channels(sliding):
    model, batch = prepared([*sliding, "+model.repeats.place=2", "model.use_decoder=false"])
    latents = model.encode(model.window(batch))
    actions = torch.zeros(4, 3, 10)
    outputs = []
    model.predictor.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    total = model.loss(model(batch), batch)["total"]
    torch.testing.assert_close(
        total, (outputs[0] - model.embedders.join(latents, actions)[:, 1:])[..., :-10].square().mean()
    )


def test_rows_of_nan_are_padding_and_stray_nans_are_refused(small, tmp_path):
    episodes = sliding_episodes()
    for episode in episodes:
        episode["action"][-1] = episode["place"][5] = np.nan
    options = [*small, "task=real", "obs_keys=[camera,place]", "dataset.train_fraction=1"]
    model, batch = prepared([*options, f"data_path={datasets.write(tmp_path / 'padded', episodes)}"], batch_size=32)
    assert len(load_job(settings(*options, f"data_path={tmp_path}/padded")).data.train) == 12 * (12 - 3)
    model.loss(model(batch), batch)["total"].backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert model.preprocessor.vectors.mean.item() == pytest.approx(
        np.nanmean([episode["place"] for episode in episodes])
    )
    episodes[0]["place"][2] = np.inf
    with pytest.raises(pfp.PfpError, match="infinite"):
        prepared([*options, f"data_path={datasets.write(tmp_path / 'broken', episodes)}"])


def test_cached_features_train_in_bf16(sliding, tmp_path):
    assert np.isfinite(
        metrics(train(tmp_path / "run", *sliding, "precision=bf16", "model.use_decoder=false"))[-1][
            "metrics/valid/loss"
        ]
    )


def test_it_learns_the_dynamics_and_shuffled_actions_raise_its_error(trained):
    errors = {key.rpartition("/")[2]: value for key, value in metrics(trained)[-1].items() if "open_loop/valid" in key}
    assert max(errors["from_history"], errors["from_one_frame"]) < 0.4 * errors["last_frame_repeated"]
    assert errors["shuffled_actions"] > 2 * errors["from_history"]
    # The tokens have unit spread, and the places are independent, so another frame is twice as far off as their mean.
    assert (errors["mean_frame"], errors["last_frame_repeated"]) == pytest.approx((1, 2), rel=0.3)


@pytest.mark.parametrize("goal", [0, 3])
def test_a_controller_plans_to_its_goal_and_encodes_each_frame_once(trained, goal):
    episode = sliding_episodes()[0]
    start, end = (
        {key: episode[key][np.argmax(episode["place"] == place)] for key in ("camera", "place")} for place in (1, goal)
    )
    search = {"name": "cem", "samples": 32, "elites": 4, "iterations": 4, "horizon": 1}
    robot = pfp.Controller(pfp.load(trained, settings={"planning": {**pfp.load(trained).planning, **search}}))
    robot.reset(goal=end)
    with mock.patch.object(FrozenNetwork, "__call__", autospec=True, side_effect=FrozenNetwork.__call__) as embed:
        moves = [robot.act(start).item() for _ in range(2)]
    assert moves == pytest.approx([goal - 1] * 2, abs=0.5)
    assert sum(len(call.args[1]) for call in embed.call_args_list) == 3


def test_each_part_has_its_own_rate_and_the_decoder_trains_nothing_else(sliding):
    backbone = ["backbone=vit", "backbone.patch=8", "backbone.width=16", "backbone.layers=1", "model.images.crop=1"]
    rates = ["model.rates.encoder=1e-6", "model.rates.embedders=0", "model.rates.decoder=3e-4"]
    model, batch = prepared([*(word for word in sliding if not word.startswith("backbone")), *backbone, *rates])
    rate_of = {id(weight): group.get("lr") for group in model.parameter_groups() for weight in group["params"]}
    found = {
        name: {rate_of.get(id(weight), "frozen") for weight in part.parameters()}
        for name, part in model.named_children()
    }
    assert [found[name] for name in ("backbone", "embedders", "predictor", "decoder")] == [
        {1e-6},
        {"frozen"},
        {None},
        {3e-4},
    ]
    model.loss(model(batch), batch)["decoder"].backward()
    assert {
        name.split(".")[0] for name, weight in model.named_parameters() if weight.grad is not None and weight.grad.any()
    } == {"decoder"}


def test_a_decoder_is_trained_apart_or_afterwards_and_taken_by_another_run(sliding, trained, tmp_path):
    alone = train(tmp_path / "alone", *sliding, "model.use_predictor=false", "model.decoder.codes=8")
    assert (alone / "predictions/step-2.png").exists() and "metrics/valid/reconstructed_ssim" in metrics(alone)[-1]
    later = [f"load_path={trained}", "model.rates.predictor=0", "model.rates.embedders=0", "model.decoder.codes=8"]
    with pytest.raises(pfp.PfpError, match=r"reinitialize=\[decoder\]"):
        train(tmp_path / "both", *sliding, *later)
    taken = ["reinitialize=[decoder]", f"model.decoder.source={alone}", "optimizer.lr=0"]
    both = pfp.load(train(tmp_path / "both", *sliding, *later, *taken))
    torch.testing.assert_close(both.predictor.state_dict(), pfp.load(trained).predictor.state_dict())
    torch.testing.assert_close(both.decoder.state_dict(), pfp.load(alone).decoder.state_dict())


def test_compiling_changes_no_name_in_a_checkpoint(sliding, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "true")
    graphs = []
    real = torch.compile
    with mock.patch(
        "torch.compile", lambda call, **_: real(call, backend=lambda graph, _: graphs.append(graph) or graph)
    ):
        compiled = train(tmp_path / "run", *sliding, "compile=true", "dataset.train_fraction=1")
    assert graphs and set(last_state(compiled)["model"]) == set(pfp.load(compiled).state_dict())


def test_image_metrics_have_their_known_values(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    name = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.url.rpartition("/")[2]
    torch.save(torchvision.models.squeezenet1_1().state_dict(), tmp_path / "hub/checkpoints" / name)
    true = 0.8 * torch.rand(2, 3, 3, 32, 32)
    values = ImageMetrics("squeeze")(true + torch.tensor([0.0, 0.1]).view(2, 1, 1, 1, 1), true)
    for name, expected in {"l1": [0, 0.1], "mse": [0, 0.01], "psnr": [100, 20]}.items():
        assert values[name].tolist() == pytest.approx(expected, abs=1e-4)
    assert (
        values["ssim"][0] == pytest.approx(1) and values["ssim"][1] < 1 and values["lpips"][0] == 0 < values["lpips"][1]
    )


@pytest.mark.parametrize(("history", "offset"), [(1, 1), (3, 1), (2, 2)])
def test_imagined_steps_add_the_errors_of_feeding_predictions_back(sliding, history, offset):
    window = [f"n_obs_steps={history}", f"model.prediction_offset={offset}", "model.imagined_steps=3"]
    model, batch = prepared([*sliding, *window, "model.use_decoder=false"])
    torch.nn.init.normal_(model.predictor.change.weight, std=0.1)
    latents = model.encode(model.window(batch))
    observed = {name: values[:, :history] for name, values in latents.items()}

    first = model.predict(observed, batch["action"][:, : history - 1 + offset])["visual"]
    later = model.imagine(observed, batch["action"])["visual"][:, 1:]
    targets = [*range(offset, offset + history), history - 1 + 2 * offset, history - 1 + 3 * offset]
    expected = (torch.cat([first, later], dim=1) - latents["visual"][:, targets]).square().mean(dim=(1, 2, 3))
    assert model.step_size == offset
    torch.testing.assert_close(model(batch)["visual"], expected)


def test_a_compact_latent_loses_nothing_of_frames_that_span_few_directions(sliding):
    """The square has four places, so its frames lie in three dimensions."""
    full, batch = prepared([*sliding, "backbone.components=8"])
    compact, _ = prepared([*sliding, "backbone.components=8", "model.components=3"])
    tokens, latents = (model.encode(frames_of(batch))["visual"] for model in (full, compact))
    assert latents.shape[2:] == (1, 3)
    torch.testing.assert_close(compact.compaction.restore(latents), tokens, atol=1e-2, rtol=0)


def test_the_cost_can_leave_out_entries_of_the_vectors(small, tmp_path):
    episodes = sliding_episodes()
    for episode in episodes:
        episode["place"] = np.hstack([episode["place"], episode["action"]])
    data = ["task=real", f"data_path={datasets.write(tmp_path / 'data', episodes)}", "obs_keys=[camera,place]"]
    model, batch = prepared([*small, *data, "planner.proprio_weight=1", "n_obs_steps=1"])
    frames = frames_of(batch)

    def cost(shift, entries):
        model.planning = {**model.planning, "proprio_entries": entries}
        model.check_planning()
        moved = {**frames, "place": frames["place"] + torch.tensor(shift)}
        return model.goal_cost(model.encode(moved), model.encode(frames)).mean().item()

    assert cost([0, 1], None) > 0.01 and cost([0, 1], [0]) == pytest.approx(0, abs=1e-9)
    assert cost([1, 1], [0]) == pytest.approx(cost([1, 0], None))

    model.planning.update(proprio_entries=[0], iterations=3)
    frame = {key: values[0, 0].numpy() for key, values in frames.items()}
    robot = pfp.Controller(model, guard=False, warn=False)
    with mock.patch("torch.linalg.pinv", wraps=torch.linalg.pinv) as invert:
        for _ in range(2):
            robot.reset(goal=frame)
            robot.act(frame)
    assert invert.call_count == 2  # Once a plan, and never kept past it.
    with pytest.raises(pfp.PfpError, match="some of the 2 observed entries"):
        cost([0, 0], [2])


def test_strided_windows_encode_only_their_frames_and_train_on_the_same_tokens(sliding):
    options = [*sliding, "dataset.frameskip=2", "n_obs_steps=2", "dataset.train_fraction=1"]
    encoded = {}
    windows = {}
    for stride in (1, 2):
        job = load_job(settings(*options, f"dataset.window_stride={stride}"))
        use_cached_features(build_model(job), job.data, job.task, moves_agent=False)
        windows[stride] = job.data.train
        tokens = job.data.train.parts[0].table.columns["camera"]
        encoded[stride] = sum(shard.end_rows[-1] for shard in tokens.column._shards)
    assert encoded == {1: 12 * 14, 2: 12 * 7} and (len(windows[1]), len(windows[2])) == (12 * 10, 12 * 5)

    keys = np.zeros(60, int)
    every_other = windows[1].gather(np.arange(0, 120, 2), keys)
    for name, values in windows[2].gather(np.arange(60), keys).items():
        np.testing.assert_allclose(values, every_other[name], atol=1e-2)
    with pytest.raises(pfp.PfpError, match=r"must divide dataset\.frameskip=2"):
        settings(*options, "dataset.window_stride=3")


def test_a_share_of_the_samples_gives_the_decoders_mean_loss(sliding):
    whole, batch = prepared(sliding, batch_size=128)
    part, _ = prepared([*sliding, "model.decoder.share=0.5"])
    every, some = (model(batch)["decoder"] for model in (whole, part))
    assert 45 < (some > 0).sum() < 83
    torch.testing.assert_close(some[some > 0], 2 * every[some > 0])


def test_compaction_finds_a_slow_signal_under_larger_fast_ones():
    generator = torch.Generator().manual_seed(0)
    slow = torch.linspace(0, 20, 4000).sin()
    sources = torch.cat([0.5 * slow[:, None], torch.randn(4000, 5, generator=generator)], dim=1)
    frames = (sources @ torch.linalg.qr(torch.randn(6, 6, generator=generator)).Q).view(-1, 2, 3)
    compaction = SlowFeatures((2, 3), components=1)
    compaction.fit(torch.stack([frames[:-1], frames[1:]], dim=1).split(1000))
    found = compaction(frames).flatten()
    assert abs(np.corrcoef(found, slow)[0, 1]) > 0.99 and found.std() == pytest.approx(1, abs=0.01)


def test_it_imagines_from_float64_actions(sliding):
    model, batch = prepared(sliding)
    start = model.eval().encode(frames_of(batch))
    torch.testing.assert_close(model.imagine(start, batch["action"].double()), model.imagine(start, batch["action"]))
