"""Small robots with named joints and cameras, and the first weights of a run that is fine-tuned from one to another."""

from itertools import count

import numpy as np
import torch

from pfp.cli.config.compose import compose
from pfp.cli.config.typed import literal_config, plain_config, typed_settings
from pfp.data.writing.writer import write_zarr
from pfp.runs import bundle
from pfp.training.config.settings import TrainSettings
from pfp.training.dataloading.batches import StepBatches
from pfp.training.initialization.inherited_settings import with_source_settings
from pfp.training.initialization.model import build_model
from pfp.training.job import load_job
from pfp.training.start import fresh_start

BRIEF = ["task=real", "max_duration=1ba", "dataloader.batch_size=4", "dataset.action_offset=0", "device=cpu"]
ARM = ["pan", "lift", "elbow"]
OTHER_ARM = ["yaw", "pitch", "roll"]
LONG_ARM = ["j1", "j2", "j3", "j4"]
IMAGE = (32, 32, 3)


def episode(seed, joints, sensors, centre):
    generator = np.random.default_rng(seed)
    phases = np.linspace(0, 1, 13)[:, None] * generator.uniform(2, 5, joints) + generator.uniform(0, 6, joints)
    angles = (centre + 0.5 * np.sin(phases)).astype(np.float32)
    columns = {"state": angles[:-1], "action": angles[1:]}
    for key, shape in sensors.items():
        values = np.random.default_rng([seed, *key.encode()]).uniform(0.5, 1.5, (12, *shape))
        columns[key] = (values * 170).astype(np.uint8) if len(shape) == 3 else values.astype(np.float32)
    return columns


class Robots:
    def __init__(self, folder):
        self._paths = (folder / f"n{number}" for number in count())

    def new_path(self):
        return next(self._paths)

    def data(self, joints, centre=0.0, **sensors):
        """`sensors` gives each one's shape."""
        path = self.new_path()
        episodes = [episode(seed, len(joints), sensors, centre) for seed in range(3)]
        write_zarr(path, episodes, {"names": {"state": joints, "action": joints}})
        return path

    def started(self, data, *words):
        """Return the model as a run's first step finds it, and that step's batch."""
        composed = compose("train", [*BRIEF, f"data_path={data}", *words])
        config = plain_config(composed.config)
        if config["load_path"]:
            config = with_source_settings(config, composed.choices)
        job = load_job(typed_settings(literal_config(config), TrainSettings), typed=composed.typed)
        model = build_model(job)
        fresh_start(job, config, model)
        return model.eval(), StepBatches(job.data.train, 4, seed=0, rank=0, world_size=1)[0]

    def source(self, data, *words):
        """Return a model whose every weight differs from a new one's, and the word that loads it."""
        model, _ = self.started(data, *words)
        with torch.no_grad():
            for parameter in model.parameters():
                parameter += 0.01 + 0.05 * torch.rand_like(parameter)
        path = self.new_path()
        bundle.save(model, path)
        return model, f"load_path={path}"


def not_kept(tuned, source):
    """Name the parameters that are not the source's of the same name."""
    before = dict(source.named_parameters())
    return {name for name, now in tuned.named_parameters() if name not in before or not torch.equal(now, before[name])}


def layers(*names):
    return {f"{name}.{tensor}" for name in names for tensor in ("weight", "bias")}


def assert_equal(found, expected):
    found, expected = (part.state_dict() if isinstance(part, torch.nn.Module) else part for part in (found, expected))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def assert_all_new(found, source):
    assert not (found == source).any()
