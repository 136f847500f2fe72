"""Takes one training step and one prediction of each `_paper` experiment at its full model size, with a batch of 2.

python benchmarks/paper_step.py PUSHT.zarr [NAME ...]
"""

import sys
import time
from importlib.resources import files
from pathlib import Path

import torch

from pfp.data.windows import frames_of
from pfp.testing import runs

NAMES = sorted(file.stem for file in Path(files("pfp.conf") / "experiment").glob("*_paper*.yaml"))


def main(pusht, *names):
    runs.TINY.clear()
    for name in names or NAMES:
        data = (
            ["task=pusht", f"data_path={pusht}"]
            if "pusht" in name or "patch" in name
            else ["task.demos=2", *["task.env_name=Lift"] * ("robomimic" in name)]
        )
        data += ["model.tokenizer_steps=2"] * ("vqbet" in name)  # Its full fitting takes a CPU long.
        model, batch = runs.prepared([f"+experiment={name}", *data], batch_size=2)
        optimizer, started = torch.optim.AdamW(model.parameter_groups(), 1e-4, fused=True), time.perf_counter()
        loss = model.loss(model(batch), batch)["total"]
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            one = {key: values[:1] for key, values in frames_of(batch).items()}
            actions = model.eval().predict(model.encode(one), torch.randn(1, *model.noise_shape))
        assert torch.isfinite(loss) and torch.isfinite(actions).all()
        size = sum(parameter.numel() for parameter in model.parameters())
        print(
            f"{name}: {size / 1e6:.0f}M parameters, loss {loss:.3f}, {time.perf_counter() - started:.0f} s", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
