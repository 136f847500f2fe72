"""What every policy must do."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

import pfp
from pfp.evaluation.offline.predictions import POLICY, predict_episode
from pfp.models.policy import Policy
from pfp.testing.model import ModelContract, act
from pfp.testing.runs import metrics, prepared, settings
from pfp.training.job import load_job


class PolicyContract(ModelContract):
    """Subclass it as `Test...` in a test file, with the `overrides` of `pfp train` that choose a small model.

    The data is synthetic: `robot_state` with `pcd_xyz` or, given `obs_mode=rgb`, with the cameras `front` and `side`.
    """

    def evaluate(self, model: Any, options: list[str], folder: Path) -> None:
        table = load_job(settings(*options)).data.train.parts[0].table
        assert np.isfinite(predict_episode(model, table, 0, model.spec).predicted[POLICY]).all()

    def test_padding_is_no_target(self, options: list[str]) -> None:
        model, batch = prepared(options)
        batch["recorded"] = torch.zeros_like(batch["recorded"])
        for name in batch.keys() & {"future_recorded", "earlier_recorded"}:
            batch[name] = torch.zeros_like(batch[name])
        losses = model.loss(model(batch), batch)
        assert [name for name in model.loss_names if losses[name] != 0] == []

    def test_it_takes_several_draws_unless_it_declares_them_unused(self, options: list[str]) -> None:
        if "model.draws" in load_job(settings(*options)).declaration.unused_settings:
            pytest.skip("It draws nothing in training.")
        model, batch = prepared([*options, "model.draws=3"], batch_size=2)
        assert model.sample_losses(model(batch), batch)["total"].shape == (6,)

    def test_it_trains_validates_loads_and_acts(self, run: Path) -> None:
        assert np.isfinite([metrics(run)[-1][f"metrics/valid/{name}"] for name in ("loss", "action_error")]).all()
        model = pfp.load(run)
        assert isinstance(model, Policy)
        assert np.isfinite(act(model, 1, self.episodes()[0])).all()

    def test_its_rotations_are_orthonormal(self, run: Path) -> None:
        (action,) = act(pfp.load(run), 1, self.episodes()[0])
        axes = action[3:9].reshape(2, 3)
        np.testing.assert_allclose(axes @ axes.T, np.eye(2), atol=1e-5)

    @pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
    def test_predict_is_pure_and_traceable(self, run: Path, options: list[str]) -> None:
        model = pfp.load(run).requires_grad_(False)
        _, batch = prepared(options)
        frames = {name: values for name, values in batch.items() if name.startswith(("obs/", "goal/"))}
        noise = torch.randn(4, *model.noise_shape)

        def predict(frames: dict[str, torch.Tensor], noise: torch.Tensor) -> torch.Tensor:
            features, goal = model.encode_batch(frames)
            return model.predict(features, noise, goal)

        generator_state = torch.get_rng_state()
        untouched = {key: value.clone() for key, value in frames.items()}
        actions = predict(frames, noise)
        assert torch.equal(torch.get_rng_state(), generator_state)
        torch.testing.assert_close(frames, untouched, rtol=0, atol=0)
        assert noise.numel() == 0 or not torch.allclose(predict(frames, -noise), actions)
        for key in frames:
            assert not torch.equal(predict({**frames, key: frames[key].roll(1, 0)}, noise), actions), f"{key} is unread"
        if model.declaration.reads_text or model.why_not_traceable:
            return  # A trace would keep the example's sentences, which is why a policy that reads any is not exported.
        example = {key: value[:2] for key, value in frames.items()}, noise[:2]
        torch.testing.assert_close(torch.jit.trace(predict, example, check_trace=False)(frames, noise), actions)

    def test_it_exports_to_onnx(self, run: Path, tmp_path: Path) -> None:
        pytest.importorskip("onnxruntime")
        from pfp.deploy.export import export

        model = pfp.load(run)
        if model.why_not_traceable:
            pytest.skip(model.why_not_traceable)
        if model.declaration.reads_text:
            with pytest.raises(pfp.PfpError, match="raw text"):
                export(model, tmp_path / "policy.onnx", tolerance=1e-3)
            return
        assert "within" in export(model, tmp_path / "policy.onnx", tolerance=1e-3)
