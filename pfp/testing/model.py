"""What every model must do."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

import pfp
from pfp.data.writing.writer import ZarrWriter, write_zarr
from pfp.models.declaration import declaration_of
from pfp.testing.runs import assert_same_run, metrics, prepared, settings, train, train_until_killed
from pfp.testing.second_device import finding_waits, second_device

INSTRUCTIONS = ("Go to the blob.", "Approach it.")  # Of the episodes in turn, for a policy that takes any.


def synthetic_episodes() -> list[dict[str, NDArray]]:
    """Make 10-D poses that approach a blob, which shows in a cloud and in two cameras. The targets are later poses."""
    generator = np.random.default_rng(0)
    episodes = []
    for length in range(12, 18):
        target = generator.uniform(0.2, 0.6, 3)
        progress = np.linspace(0, 1, length)[:, None]
        rotations = Rotation.from_rotvec(progress * generator.normal(0, 0.5, 3)).as_matrix()
        poses = np.hstack([progress * target + 0.1, rotations[:, :, 0], rotations[:, :, 1], progress < 0.7])
        episode = {"robot_state": poses, "pcd_xyz": target + generator.normal(0, 0.02, (length, 40, 3))}
        for camera, (row, column) in {"front": target[:2] * 40, "side": target[1:] * 40}.items():
            episode[camera] = generator.integers(0, 60, (length, 40, 40, 3), dtype=np.uint8)
            episode[camera][:, int(row) : int(row) + 8, int(column) : int(column) + 8] = 255
        episodes.append(episode)
    return episodes


def frame_at(episode: Mapping[str, NDArray], step: int) -> dict[str, NDArray]:
    return {key: values[step] for key, values in episode.items()}


def act(model: Any, steps: int, episode: Mapping[str, NDArray] | None = None) -> list[NDArray]:
    """Return a Controller's actions for an episode's first steps. Its last frame is any goal."""
    episode = episode or synthetic_episodes()[0]
    robot = pfp.Controller(model)
    needs_goal = model.spec.goal or model.declaration.plans
    robot.reset(
        frame_at(episode, -1) if needs_goal else None, instruction=INSTRUCTIONS[0] if model.spec.language else None
    )
    return [robot.act(frame_at(episode, step)) for step in range(steps)]


class ModelContract:
    """What policies and world models share."""

    overrides: ClassVar[Sequence[str]]

    @classmethod
    def episodes(cls) -> list[dict[str, NDArray]]:
        """Return the data. A subclass may add columns, such as another sensor."""
        return synthetic_episodes()

    @classmethod
    def _with_training_columns(cls, episodes: list[dict[str, NDArray]]) -> list[dict[str, NDArray]]:
        """Add those declared columns and sample weights that they lack, as one positive number a step."""
        chosen = settings(*cls.overrides)
        names = filter(None, [*declaration_of(chosen.model).columns, chosen.dataset.sample_weight])
        generator = np.random.default_rng(0)
        for name in names:
            for episode in episodes:
                episode.setdefault(name, generator.uniform(0.5, 1, len(next(iter(episode.values())))))
        return episodes

    @pytest.fixture(scope="class")
    @classmethod
    def options(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[list[str]]:
        folder = tmp_path_factory.mktemp("contract")
        episodes = cls._with_training_columns(cls.episodes())
        write_zarr(folder / "data", episodes, {})
        chosen = settings(*cls.overrides)
        if chosen.language.encoder or declaration_of(chosen.model).reads_text:
            told = [{"instruction": INSTRUCTIONS[number % 2]} for number in range(len(episodes))]
            ZarrWriter(folder / "data").describe_episodes(told)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PFP_CACHE", str(folder / "cache"))
            yield [
                "task=real",
                f"data_path='{folder / 'data'}'",
                "max_duration=6ba",
                "save_interval=3ba",
                *cls.overrides,
            ]

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, options: list[str], tmp_path_factory: pytest.TempPathFactory) -> Path:
        return train(tmp_path_factory.mktemp("contract") / "run", *options)

    def test_it_resumes_exactly(self, run: Path, options: list[str], tmp_path: Path) -> None:
        train_until_killed(tmp_path / "run", 5, *options)
        assert_same_run(train(tmp_path / "run", *options), run)

    def test_it_moves_between_the_cpu_and_a_second_device(self, run: Path, options: list[str], tmp_path: Path) -> None:
        """It begins there, continues on the CPU, and ends there."""
        moving = tmp_path / "run"
        options = [*options, "save_interval=2ba", "precision=fp32"]
        with second_device() as device:
            train_until_killed(moving, 3, *options, f"device={device}")
        train_until_killed(moving, 5, *options)
        with second_device() as device:
            train(moving, *options, f"device={device}")
            model = pfp.load(moving, device)
            assert {parameter.device.type for parameter in model.parameters()} == {device}
            actions = act(model, 2, self.episodes()[0])
            self.evaluate(model, options, tmp_path)
        # Dropout draws otherwise on a real device.
        ends = [metrics(folder)[-1]["metrics/valid/loss"] for folder in (moving, run)]
        assert ends[0] == pytest.approx(ends[1], rel=0.1)
        np.testing.assert_allclose(actions, act(pfp.load(moving), 2, self.episodes()[0]), atol=2e-2)

    def test_its_step_never_waits_for_a_second_device(self, options: list[str]) -> None:
        model, batch = prepared(options)
        if model.plugins:
            pytest.skip("a plug-in's step may wait, and then runs without CUDA graphs")
        with second_device() as device:
            model.to(device)
            batch = {name: values.to(device) for name, values in batch.items()}
            model(batch)  # The first call may move constants there.
            with finding_waits(device) as waits:
                model.loss(model(batch), batch)["total"].backward()
        assert waits == []

    def test_cuda_graphs_on_a_second_device_train_as_its_python_does(self, options: list[str], tmp_path: Path) -> None:
        with second_device() as device:
            if device != "cuda":
                pytest.skip("it needs PFP_TEST_DEVICE=cuda")
            options = [*options, "device=cuda", "precision=fp32", "max_duration=10ba", "optimizer.lr=2e-4"]
            replayed = train(tmp_path / "replayed", *options, "cuda_graphs=true", "dataloader.resident=true")
            plain = train(tmp_path / "plain", *options, "cuda_graphs=false", "dataloader.resident=false")
        curves = [[row["loss/train/total"] for row in metrics(run)] for run in (replayed, plain)]
        assert curves[0] == pytest.approx(curves[1], rel=5e-3)

    def evaluate(self, model: Any, options: list[str], folder: Path) -> None:
        """Put a model through whatever else `pfp eval` asks of its kind."""

    def test_a_samples_loss_does_not_depend_on_its_batch(self, options: list[str]) -> None:
        model, batch = prepared(options)
        if model.declaration.couples_samples:
            pytest.skip("it declares that its loss couples the samples")
        lone_sample = {name: values[2:3] for name, values in batch.items()}
        alone = model.sample_losses(model.eval()(lone_sample), lone_sample)
        together = {name: losses[2:3] for name, losses in model.sample_losses(model(batch), batch).items()}
        torch.testing.assert_close(alone, together, rtol=1e-4, atol=1e-4)

    def test_it_is_what_it_declares_and_logs_each_loss_by_name(self, run: Path, options: list[str]) -> None:
        model = pfp.load(run)
        assert model.declaration == declaration_of(settings(*options).model)
        assert len(model.spec.future_offsets) == model.declaration.window.future_frames
        assert set(model.declaration.losses) <= set(model.loss_names)
        logged = {name.removeprefix("loss/train/") for name in metrics(run)[-1] if name.startswith("loss/train/")}
        assert logged == {"total", *model.loss_names}

    def test_it_overfits_one_batch_with_every_parameter(self, options: list[str]) -> None:
        model, batch = prepared(options)
        grouped = [parameter for group in model.parameter_groups() for parameter in group["params"]]
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        assert sorted(map(id, grouped)) == sorted(map(id, trained))
        optimizer = torch.optim.Adam(grouped, 3e-3, fused=True)
        losses: list[torch.Tensor] = []
        while len(losses) < 100 and not (losses and losses[-1] < 0.25 * losses[0]):
            optimizer.zero_grad()
            losses.append(model.loss(model(batch), batch)["total"])
            losses[-1].backward()
            assert all(parameter.grad is not None for parameter in grouped), "several ranks would wait for it"
            optimizer.step()
        assert losses[-1] < 0.25 * losses[0]

    @pytest.mark.parametrize("n_obs_steps", [1, 3])
    def test_other_histories_with_an_odd_horizon_and_one_sample(self, options: list[str], n_obs_steps: int) -> None:
        model, batch = prepared([*options, f"n_obs_steps={n_obs_steps}", "n_pred_steps=5"], batch_size=1)
        assert torch.isfinite(model.loss(model(batch), batch)["total"])
        assert np.isfinite(act(model.eval(), 6, self.episodes()[0])).all()
