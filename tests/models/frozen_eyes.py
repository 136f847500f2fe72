"""A plug-in whose policy reads the raw frames with a frozen network of its own."""

import math

import torch
from safetensors.torch import load_model, save_model
from torch import nn

import pfp


def eyes():
    """Its last two layers share their weights, as a language model's embeddings do."""
    network = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 16), nn.Linear(16, 16), nn.Dropout())
    network.append(nn.Linear(16, 16))
    network[-1].weight = network[3].weight
    return network


def write_eyes(file, seed):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        save_model(eyes(), file)
    return file


def pretrained_eyes(file):
    network = eyes()
    load_model(network, file)
    return network


@pfp.register("model", "frozen_eyes")
class FrozenEyes(pfp.Policy):
    noise_shape = (0,)
    setting_limits = (("fingers", 300),)

    @staticmethod
    def declare(settings):
        return pfp.Declaration(encodes_frames=True, replaceable={"eyes": pfp.ReplaceablePart(("eyes.",))})

    def __init__(self, spec, source, fingers=5, **shared):
        super().__init__(spec, **shared)
        cameras = spec.of_kind("image")
        self.eyes = nn.ModuleList(pfp.Frozen(lambda: pretrained_eyes(source), eyes) for _ in cameras)
        size = (16 * len(cameras) + 10) * (2 if spec.goal else 1)
        self.head = nn.Sequential(nn.Linear(size, 64), nn.ReLU(), nn.Linear(64, math.prod(self.chunk_shape)))

    def encode(self, frames, rng_keys=None):
        pictures = [frames[camera.key][:, -1].permute(0, 3, 1, 2) / 32 for camera in self.spec.of_kind("image")]
        seen = [network(picture) for network, picture in zip(self.eyes, pictures, strict=True)]
        return {"condition": torch.cat([*seen, frames["robot_state"][:, -1]], dim=1)}

    def forward(self, batch):
        features, target, _ = self.training_inputs(batch)
        return self.head(features["condition"]).unflatten(1, self.chunk_shape) - target

    def predict(self, features, noise, goal=None):
        chunk = self.head(self.condition(features, goal)).unflatten(1, self.chunk_shape)
        return self.preprocessor.restore_actions(chunk, features["anchor"])
