"""Reward-weighted regression (Peters and Schaal, 2007), for a policy that reads each instruction's words itself."""

import math
import zlib

import torch
from torch import nn

import pfp

BUCKETS = 512  # Words are hashed into so many, so that none is unknown.


def bag_of_words(sentences):
    """Count each sentence's words, as (B, BUCKETS). A pretrained model's tokenizer would go here."""
    counts = torch.zeros(len(sentences), BUCKETS)
    for row, sentence in enumerate(sentences):
        for word in sentence.lower().split():
            counts[row, zlib.crc32(word.strip(".,!").encode()) % BUCKETS] += 1
    return counts


@pfp.register("model", "rewarded")
class RewardWeightedPolicy(pfp.Policy):
    noise_shape = (0,)  # It draws nothing.
    accepts_encoded_frames = True  # Its `encode` leaves the sensors to the base class.

    @staticmethod
    def declare(settings):
        return pfp.Declaration(columns=(settings["reward"],), reads_text=True, losses={"actions": 1.0})

    def __init__(self, spec, width: int, reward: str, temperature: float, **shared):
        super().__init__(spec, **shared)
        self.reward_key = f"columns/{reward}"
        self.temperature = temperature
        self.scene = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(self.condition_shape), width))
        self.words = nn.Linear(BUCKETS, width)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(width, math.prod(self.chunk_shape)))

    def encode(self, frames, rng_keys=None):
        features = super().encode(frames, rng_keys)
        return {**features, "words": bag_of_words(self.texts(frames)).to(features["condition"].device)}

    def forward(self, batch):
        """Weigh each chunk's loss by exp(its mean reward / temperature)."""
        features, target, _ = self.training_inputs(batch)
        errors = self._chunk(features["condition"], features["words"]) - target
        reward = self.mean_over_recorded(batch[self.reward_key], batch["recorded"])  # From (B, H, ...) to (B,).
        weight = (reward / self.temperature).exp().clamp(max=100)
        return {"actions": self.action_loss(errors, batch) * self.for_each_draw(weight)}

    def predict(self, features, noise, goal=None):
        chunk = self._chunk(self.condition(features, goal), features["words"])
        return self.preprocessor.restore_actions(chunk, features["anchor"])

    def _chunk(self, condition, words):
        return self.head(self.scene(condition) + self.words(words)).unflatten(1, self.chunk_shape)
