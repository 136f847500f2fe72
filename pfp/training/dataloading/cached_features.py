"""Computing a frozen backbone's tokens once, and training on them in place of the images."""

from pfp.core.errors import PfpError
from pfp.data.sampling.split import Split
from pfp.data.sampling.windows import Windows
from pfp.data.table import Table
from pfp.models.model import Model
from pfp.nets.backbones.frozen import FrozenEncoder
from pfp.tasks.base import Task
from pfp.training.dataloading.token_cache import TokenEncoder, cached_tokens


def use_cached_features(model: Model, data: Split, task: Task, moves_agent: bool) -> None:
    """If the model's backbone asks for it, swap each image column of `data` for its tokens.

    `moves_agent` says that `dataset.rigid_motion` translates samples.
    """
    backbone = model.backbone
    if not (isinstance(backbone, FrozenEncoder) and backbone.caches_features):
        return
    reflect = task.reflection()
    varying = _settings_that_vary_frames(model, moves_agent)
    if task.augmentation() and not reflect:
        varying.append("the task's augmentation")
    if varying:
        raise PfpError(
            f"Cached features are made once a frame, so {' and '.join(varying)} cannot vary them. Switch that off, or "
            "run the backbone on every batch: backbone.cache=false."
        )

    keys = list(model.preprocessor.images)
    for windows in data.train.parts if reflect else ():
        encoders = {key: TokenEncoder(model, backbone, windows.table, key, reflect) for key in keys}
        windows.mirrored_columns = {key: cached_tokens(encoder, [windows]) for key, encoder in encoders.items()}

    for table in tables_of(data):
        readers = [windows for windows in _all_windows(data) if windows.table is table]
        tokens = {key: cached_tokens(TokenEncoder(model, backbone, table, key), readers) for key in keys}
        if model.declaration.needs_pixels:
            is_encoded = model.declaration.has_frozen_encoder
            table.pixels = {key: table.columns[key] if is_encoded else table.quickest(key) for key in keys}
        table.columns = {**table.columns, **tokens}


def _all_windows(data: Split) -> list[Windows]:
    return [*data.train.parts, *(data.valid.parts if data.valid else ())]


def tables_of(data: Split) -> list[Table]:
    """List the tables that are trained or validated on, each once."""
    return list({id(windows.table): windows.table for windows in _all_windows(data)}.values())


def _settings_that_vary_frames(model: Model, moves_agent: bool) -> list[str]:
    image_settings = model.preprocessor.image_settings
    varying = [f"model.images.{name}" for name in image_settings.random_settings]
    # A lone frame is centred on its own agent. Older frames and goals are centred on the newest one's.
    if image_settings.top_down_view and (len(model.spec.obs_offsets) > 1 or model.spec.goal):
        varying.append("model.images.top_down_view")
    if image_settings.top_down_view and moves_agent:
        varying.append("dataset.rigid_motion")
    return varying
