"""A typed setting that cannot take effect is refused, with its key and the reason."""

import re

import pytest

import pfp
from tests.commands import command, train
from tests.models.test_contract import SMALL_VQBET

QUICK = ["max_duration=2ba", "dataloader.batch_size=4", "device=cpu"]


@pytest.mark.parametrize(
    ("typed", "key", "reason"),
    [
        ("model=vqbet denoiser=unet", "denoiser", "has no denoiser"),
        ("model=vqbet denoiser.width=8", "denoiser.width", "has no denoiser"),
        ("model=vqbet model.loss=l1", "model.loss", "its own losses"),
        ("model=vqbet model.loss_weights={position:2}", "model.loss_weights.position", "its own losses"),
        ("planner.horizon=3", "planner.horizon", "does not plan"),
        ("model=dino_wm n_pred_steps=4", "n_pred_steps", "predicts no actions"),
        ("model=prejepa model.decoder.width=8", "model.decoder.width", "use_decoder is false"),
        ("model.images.hue=0.1", "model.images.hue", "no image is observed"),
        ("model.loss_weights.other=2", "model.loss_weights.other", "has no other"),
        ("obs_mode=state backbone=pointmlp", "backbone", "none is observed"),
        ("obs_mode=state dataset.n_points=64", "dataset.n_points", "no point cloud"),
        ("obs_mode=state obs_keys=[robot_state]", "obs_mode", "preset for obs_keys"),
        ("dataset.voxel_size=0.1", "dataset.voxel_size", "point_sampler=voxel"),
        ("dataset.weights=[2]", "dataset.weights", "only one dataset"),
        ("goal.min_gap=3", "goal.min_gap", "goal.source is null"),
        ("rollout.episodes=5", "rollout.episodes", "no simulator"),
        ("task=lift task.demos=7", "task.demos", "data_path"),
        ("epochs=3", "epochs", "max_duration=2ba overrides"),
        ("use_ema=false ema.power=0.5", "ema.power", "use_ema is false"),
        ("wandb.project=robots", "wandb.project", "log_wandb is false"),
        ("grid.goal_steps=[5]", "grid.goal_steps", "grid.episodes is 0"),
    ],
)
def test_it_is_refused_before_anything_is_written(arm_data, tmp_path, typed, key, reason):
    overrides = ["task=real", f"data_path={arm_data}", f"ckpt_dir={tmp_path}", *QUICK, *typed.split()]
    with pytest.raises(pfp.PfpError, match=rf"(?m)^{re.escape(key)} has no effect, because .*{reason}"):
        pfp.train(overrides)
    assert not any(tmp_path.iterdir())


def test_switching_something_off_and_what_a_recipe_sets_are_accepted(arm_data, tmp_path):
    overrides = ["+experiment=real_pcd", *SMALL_VQBET, "rollout.episodes=0", "model.images.size=null", *QUICK]
    assert (pfp.train([*overrides, f"data_path={arm_data}", f"ckpt_dir={tmp_path}"]) / "final").exists()


def test_the_command_that_began_a_run_continues_it(arm_data, tmp_path):
    overrides = ["task=real", f"data_path={arm_data}", "obs_mode=state", "dataset.n_points=64", *QUICK]
    run = train(tmp_path / "run", *overrides)  # As the first release did, which refused none.
    overrides += [f"ckpt_dir={tmp_path}", "run_name=run", "max_duration=3ba"]
    assert pfp.train(overrides) == run
    with pytest.raises(pfp.PfpError, match=r"rollout\.videos has no effect"):
        pfp.train([*overrides, "rollout.videos=1"])


def test_a_users_experiment_counts_as_typed_where_it_leaves_the_defaults(arm_data, tmp_path, capsys):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/custom.yaml").write_text("planner: {horizon: 5, smoothing: 2}\n")
    outcome = command(
        capsys, "train", "--config-dir", tmp_path, "+experiment=custom", "task=real", f"data_path={arm_data}"
    )
    assert outcome.code == 2 and "planner.smoothing has no effect" in outcome.err and "horizon" not in outcome.err


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        ("eval checkpoint={run} dataset.max_episodes=3", "dataset.max_episodes"),
        ("eval checkpoint={run}/final which=best", "which=best"),
        ("inspect data_path={data} obs_mode=state dataset.n_points=8", "dataset.n_points"),
        ("convert data_path={data} out={out}.zarr task.image_size=64", "task.image_size"),
        ("collect out={out}.zarr obs_mode=state task.image_size=64", "task.image_size"),
    ],
)
def test_the_other_commands_refuse_them_too(arm_run, arm_data, tmp_path, capsys, arguments, key):
    words = [word.format(run=arm_run, data=arm_data, out=tmp_path / "out") for word in arguments.split()]
    outcome = command(capsys, *words)
    assert outcome.code == 2 and f"{key} has no effect" in outcome.err
