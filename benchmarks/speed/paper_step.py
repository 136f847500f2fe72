"""Takes one training step and one prediction of each `_paper` experiment at its full model size, with a batch of 2.

python -m benchmarks.speed.paper_step PUSHT.zarr [NAME ...]
"""

import sys
import time
from importlib.resources import files
from pathlib import Path

import torch

from pfp.data.sampling.windows import frames_of
from pfp.testing import runs

NAMES = sorted(file.stem for file in Path(files("pfp.conf") / "experiment").glob("*_paper*.yaml"))


def small_data(name, pusht):
    if name.endswith(("_cube", "_blockpush")):
        return ["task.demos=2", "task.image_size=32"]
    if name.endswith(("_maze", "_wall")):
        return ["task.demos=2", "task.image_size=32", "dataset.train_fraction=1"]
    if name.endswith("_deformable"):  # Push-T's frames and actions stand in for the rope's.
        return [f"data_path={pusht}", "obs_mode=null", "obs_keys=[img]", "dataset.episodes=[0,1]"]
    if name.endswith("_libero") or name.startswith(("gr1", "uwm")):  # Lift's two cameras stand in for LIBERO's.
        return ["task=robomimic", "task.env_name=Lift", "task.demos=2", "goal.task_by=null"]
    if name.startswith(("dino_wm", "prejepa", "lewm")):
        return [f"data_path={pusht}", "task.replays=0", "dataset.episodes=[0,1]", "dataset.train_fraction=1"]
    if "pusht" in name or "patch" in name:
        return [f"data_path={pusht}", "dataset.episodes=[0,1]", "dataset.train_fraction=1"]
    if "robomimic" in name:
        return ["task.demos=2", "task.env_name=Lift"]
    return ["task.demos=2"]


def main(pusht, *names):
    runs.TINY.clear()
    for name in names or NAMES:
        options = [f"+experiment={name}", *small_data(name, pusht), "rollout.episodes=0", "rollout.final_episodes=0"]
        if "vqbet" in name:
            options.append("model.tokenizer_steps=2")  # Its full fitting takes a CPU long.
        if name.startswith("gr1"):
            options.append("backbone.pretrained=null")
        model, batch = runs.prepared(options, batch_size=2)
        optimizer = torch.optim.AdamW(model.parameter_groups(), 1e-4, fused=True)
        started = time.perf_counter()
        loss = model.loss(model(batch), batch)["total"]
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            sample = {key: tensor[:1] for key, tensor in batch.items()}
            if model.eval().declaration.plans:
                output, *_ = model.imagine(model.encode(frames_of(sample)), sample["action"]).values()
            else:
                features, goal = model.encode_batch(sample)
                output = model.predict(features, torch.randn(1, *model.noise_shape), goal)
        assert torch.isfinite(loss) and torch.isfinite(output).all()
        size = sum(parameter.numel() for parameter in model.parameters())
        print(
            f"{name}: {size / 1e6:.0f}M parameters, loss {loss:.3f}, {time.perf_counter() - started:.0f} s", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
