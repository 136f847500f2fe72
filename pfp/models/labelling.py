"""The labels that all policies share: those of the preprocessor, the backbone and the condition."""

from collections.abc import Hashable
from itertools import product

from torch import nn

from pfp.nets.backbones.base import Backbone, labels_of
from pfp.nets.labels import FeatureLabels, TensorLabels, is_described_by, numbered
from pfp.processing.preprocessing import Preprocessor


def vector_labels(labels: TensorLabels, preprocessor: Preprocessor) -> list[Hashable]:
    """Label the joined vectors: the state, and then any instruction's features."""
    instruction_size = preprocessor.vector_size - preprocessor.state_size
    return numbered(labels.state, preprocessor.state_size) + numbered("instruction", instruction_size)


def label_inputs(labels: TensorLabels, preprocessor: Preprocessor, backbone: Backbone) -> FeatureLabels:
    """Label the tensors of both, and return the labels of one frame of the condition."""
    label_preprocessor(labels, preprocessor)
    features = labels_of(backbone, labels, vector_labels(labels, preprocessor))
    goal = labels.spec.goal
    frames = [*numbered("goal", goal.frames if goal else 0), "observed"]
    return FeatureLabels(list(product(frames, features.columns)), features.tokens)


def label_denoiser(labels: TensorLabels, denoiser: nn.Module, frame: FeatureLabels) -> None:
    """A plug-in's denoiser need not label its tensors."""
    if is_described_by(denoiser, "label_tensors", "forward"):
        denoiser.label_tensors(labels, frame.over(len(labels.spec.obs_offsets)))  # type: ignore[operator]


def label_preprocessor(labels: TensorLabels, preprocessor: Preprocessor) -> None:
    spec = labels.spec
    labels.depends_on(preprocessor, labels.actions, "action_extent")
    for module in (preprocessor.actions, preprocessor.action_range):
        labels.depends_on(module, labels.actions)
    labels.depends_on(preprocessor.vectors, labels.state)
    if preprocessor.features is not None:
        labels.depends_on(preprocessor.features, labels.state)
    if preprocessor.language is not None:
        labels.depends_on(preprocessor.language, "instruction")

    for vector in spec.vectors:
        labels.belongs_to(preprocessor.range_of[vector.key], ("range", labels.state, vector.key))
    sensors = [*spec.of_kind("cloud"), *spec.of_kind("depth")]
    for sensor, normalizer in zip(sensors, [*preprocessor.clouds, *preprocessor.depths], strict=True):
        labels.belongs_to(normalizer, ("normalizer", labels.sensor(sensor)))
        labels.belongs_to(preprocessor.range_of[sensor.key], ("range", labels.sensor(sensor)))
