"""A source's policy in pfp's terms, and writing that as a bundle."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pfp.core import registry
from pfp.core.description import Description
from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.core.storage import create_new
from pfp.nets.frozen_weights import weights_digest
from pfp.processing.normalizer import Normalizer
from pfp.processing.preprocessing import Preprocessor
from pfp.runs import bundle
from pfp.runs.description import build_model
from pfp.runs.foreign import bare_description


@dataclass(frozen=True)
class Scaling:
    """The source's normalisation of (size,) raw values: (raw - mean) / spread."""

    mean: Tensor
    spread: Tensor


@dataclass(frozen=True)
class Imported:
    """All that a bundle is made from.

    Attributes:
        options: The presets of `pfp train` that it starts from, such as `denoiser=unet_paper`.
        settings: The keys of `pfp train` that the source's config sets beyond those.
        weights: Of the backbone and the denoiser, under pfp's names.
        vectors: Of all observed vectors, joined as the preprocessor joins them.
        cloud: Of the x, y and z of the cloud, if one is observed.
        ranges: By column, the least and the greatest raw values, against which a controller checks it.
        is_averaged: Whether the weights are a moving average.
    """

    options: tuple[str, ...]
    settings: Mapping[str, Any]
    spec: Spec
    weights: Mapping[str, Tensor]
    vectors: Scaling
    actions: Scaling
    ranges: Mapping[str, tuple[Tensor, Tensor]]
    is_averaged: bool
    cloud: Scaling | None = None


def write_bundle(imported: Imported, presets: Mapping[str, Any], source: Path, out: Path) -> None:
    """`presets` is the config of `pfp train` with `imported.options`, and `source` the file that errors name."""
    description = _describe(imported, presets)
    try:
        model = build_model(description, paths={})
        description["model"].update(model.resolved_settings)
        _fill_preprocessor(model.preprocessor, imported)
    except (PfpError, TypeError) as error:
        raise PfpError(f"{source} cannot be imported exactly. In pfp's terms: {error}") from error
    bundle.assign_weights(model, {**model.preprocessor.state_dict(prefix="preprocessor."), **imported.weights}, source)
    create_new(out, lambda folder: bundle.save(model, folder))


def _fill_preprocessor(preprocessor: Preprocessor, imported: Imported) -> None:
    _set_scaling(preprocessor.vectors, imported.vectors)
    _set_scaling(preprocessor.actions, imported.actions)
    if imported.cloud:
        _set_scaling(preprocessor.clouds[0], imported.cloud)
    preprocessor.action_extent.fill_(1.0)  # Where diffusers clips.

    ranges = [(imported.spec.action_key, preprocessor.action_range), *preprocessor.range_of.items()]
    for key, recorded in ranges:
        recorded.low, recorded.high = (end.clone() for end in imported.ranges[key])
    for cloud in imported.spec.of_kind("cloud"):
        preprocessor.range_of[cloud.key].get_buffer("fewest").fill_(1)  # It is not known.


def _set_scaling(normalizer: Any, scaling: Scaling) -> None:
    assert isinstance(normalizer, Normalizer)
    normalizer.mean.copy_(scaling.mean)
    normalizer.spread.copy_(scaling.spread)
    if not torch.equal(normalizer.scale, normalizer.spread):
        raise PfpError(f"an entry is divided by {scaling.spread.min():.3g}, so little that it would count as constant.")


def _describe(imported: Imported, presets: Mapping[str, Any]) -> Description:
    config = deepcopy(dict(presets))
    for key, value in imported.settings.items():
        *sections, name = key.split(".")
        reduce(dict.__getitem__, sections, config)[name] = value
    model = {**config["model"], **{key: config[key] for key in ("backbone", "denoiser", "n_action_steps")}}
    if model["features"]:
        model["features"] = {"name": model["features"]}

    # The weights stand for the data, so that two imports never count as trained on the same.
    fingerprint = weights_digest(imported.weights)[:16]
    description = bare_description(imported.spec, model, registry.build("task", config["task"]).config(), fingerprint)
    description["weights"] = "ema" if imported.is_averaged else "raw"
    return description
