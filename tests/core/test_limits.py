"""Input past a limit is refused before any work, and docs/limits.md states each limit."""

import json
import shutil

import pytest

import pfp
from pfp.core import limits, registry
from pfp.core.registry import BUILT_IN
from tests.commands import ROOT, command, settings


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("dataloader.batch_size=100000000", "dataloader.batch_size=100000000 is past"),
        ("n_pred_steps=10000000", "n_pred_steps=10000000 is past"),
        ("denoiser.blocks=1000000", "denoiser.blocks"),
        ("model=act model.style_layers=1000000 data_path=absent", "model.style_layers=1000000 is past"),
        ("model=gr1 model.resampler.latents=1000000 data_path=absent", "model.resampler.latents"),
        ("model=dino_wm model.prediction_offset=1000000000 data_path=absent", "model.prediction_offset"),
        ("backbone=plan_view backbone.cells=100000 data_path=absent", "backbone.cells"),
        ("backbone.widths=[8,1000000]", "backbone.widths"),
        ("rollout.episodes=4000000000", "rollout.episodes"),
        ("dataloader.batch_size=60000 dataset.n_points=1000000", "A batch of"),
        ("denoiser=unet denoiser.widths=[16384] denoiser.kernel=1001", "parameters"),
        ("dataset.state_layout=" + "[" * 3000 + "]" * 3000, "nested"),
        ("+" + "a." * 3000 + "a=1", "nested"),
    ],
    ids=lambda value: value[:30],
)
def test_a_setting_past_its_limit(capsys, tmp_path, arm_data, override, message, monkeypatch):
    monkeypatch.setattr(limits, "PARAMETERS_A_TENSOR", 10**6)
    outcome = command(capsys, "train", "task=real", f"data_path={arm_data}", f"ckpt_dir={tmp_path}", *override.split())
    assert outcome.code == 2
    assert message in outcome.err and len(outcome.err) < 1000
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("array", "shape"),
    [("data/state", [111, 10**9]), ("data/state", [111, 10**5, 10**5]), ("meta/episode_ends", [10**12])],
)
def test_a_store_that_declares_a_huge_shape(capsys, tmp_path, pusht_data, array, shape):
    header = shutil.copytree(pusht_data, tmp_path / "data") / array / ".zarray"
    header.write_text(json.dumps({**json.loads(header.read_text()), "shape": shape, "chunks": [1] * len(shape)}))
    outcome = command(capsys, "inspect", f"data_path={tmp_path}/data", f"out={tmp_path}/out")
    assert outcome.code == 2 and "past pfp's limit" in outcome.err


def test_deeply_nested_files(capsys, tmp_path, arm_run):
    nested = "[" * 5000 + "]" * 5000
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/deep.yaml").write_text(f"# @package _global_\nobs_keys: {nested}\n")
    (shutil.copytree(arm_run / "final", tmp_path / "bundle") / "model.json").write_text(nested)
    for words in (["train", "--config-dir", tmp_path, "+experiment=deep"], ["eval", f"checkpoint={tmp_path}/bundle"]):
        outcome = command(capsys, *words)
        assert outcome.code == 2 and len(outcome.err) < 1000


def test_a_bundle_with_a_setting_past_its_components_limit(tmp_path, arm_run):
    file = shutil.copytree(arm_run / "final", tmp_path / "bundle") / "model.json"
    description = json.loads(file.read_text())
    description["model"]["denoiser"] = {**settings("denoiser=unet").denoiser, "kernel": 10**9 + 1}
    file.write_text(json.dumps(description))
    with pytest.raises(pfp.PfpError, match=r"denoiser\.kernel=1000000001 is past"):
        pfp.load(file)


def test_the_docs_state_every_limit():
    rows = (ROOT / "docs/limits.md").read_text().splitlines()
    components = [registry.find(group, name) for group in ("model", "backbone", "denoiser") for name in BUILT_IN[group]]
    declared = [pair for component in components for pair in getattr(component, "setting_limits", ())]
    for key, limit in [*limits.SETTINGS.items(), *declared]:
        assert any(f"`{key}`" in row and f" {limit:,} " in row for row in rows), key
