"""Computing a frozen backbone's tokens once, and training on them in place of the images."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.cache import cached_column
from pfp.data.table import Table
from pfp.models.model import Model
from pfp.nets.backbones.frozen import FrozenEncoder
from pfp.training.job import Job

_FRAMES_AT_ONCE = 32


def use_cached_features(job: Job, model: Model) -> None:
    """If the model asks for it, swap each image column of the job's data for its tokens."""
    backbone, sides = model.backbone, [side for side in (job.data.train, job.data.valid) if side]
    if not (isinstance(backbone, FrozenEncoder) and backbone.cache):
        return
    varied = [f"model.images.{name}" for name in model.preprocessor.image_settings.varying]
    view, spec = model.preprocessor.image_settings.top_down_view, model.spec
    # A lone frame is centred on its own agent. Older frames and goals are centred on the newest one's.
    varied += ["model.images.top_down_view"] * bool(view and (len(spec.obs_offsets) > 1 or spec.goal))
    varied += ["dataset.rigid_motion"] * bool(view and job.settings.dataset.rigid_motion.translation)
    if varied := varied + (["task.mirror"] if job.task.augmentation() else []):
        raise PfpError(
            f"Cached features are made once a frame, so {' and '.join(varied)} cannot vary them. Switch that off, or "
            "run the backbone on every batch: backbone.cache=false."
        )
    for table in {id(part.table): part.table for side in sides for part in side.parts}.values():
        for key, pipeline in model.preprocessor.images.items():
            centred = [(list(view), table.digests[str(spec.state_key)], spec.state_layout)] if view else []
            resized = [pipeline.shape, table.digests[key], *centred]
            fingerprint = repr(("features", backbone.network.fingerprint, *resized))
            compute = partial(_tokens, model, backbone, table, key)
            label = f"{model.description['model']['backbone']['source']} features of {key}"
            table.pixels = {**table.pixels, key: table.columns[key]} if model.needs_pixels else {}
            table.columns = {**table.columns, key: cached_column(compute, fingerprint, table.lengths.tolist(), label)}


def _tokens(model: Model, backbone: FrozenEncoder, table: Table, key: str, episode: int) -> Iterator[NDArray]:
    rows, device = table.first_rows[episode] + np.arange(table.lengths[episode]), next(model.parameters()).device
    for start in range(0, len(rows), _FRAMES_AT_ONCE):
        block = rows[start : start + _FRAMES_AT_ONCE]
        frames = {
            name: torch.from_numpy(table.columns[name][block]).to(device)[:, None]
            for name in filter(None, (key, model.spec.state_key))
        }
        images = model.preprocessor.sensor(key, frames[key], model.preprocessor.anchor(frames))
        yield backbone.encode_sensor(key, images)[:, 0].cpu().numpy()
