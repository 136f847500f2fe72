"""`model.train_on_padding`."""

import pytest
import torch

from tests.models.formulas import FROM_STATE, random_model

MASKS = ("recorded", "earlier_recorded", "future_recorded")
METHODS = {
    "flow": ("model=flow",),
    "every frame": ("model=diffusion", "model.every_frame=true"),
    "a mask inside forward": (
        *("model=vqbet", "model.every_frame=true", "model.width=16", "model.heads=2", "model.layers=1"),
        *("model.head_width=16", "model.codes=4", "model.tokenizer_steps=2", "model.tokenizer_batch_size=32"),
    ),
}


def loss_with_masks(model, batch, is_recorded):
    batch = {**batch, **{name: torch.full_like(batch[name], is_recorded) for name in batch.keys() & MASKS}}
    torch.manual_seed(0)  # For dropout.
    return model.loss(model(batch), batch)["total"]


@pytest.mark.parametrize("method", METHODS)
def test_padding_counts_like_a_recorded_step_but_only_in_training(method):
    model, batch = random_model(*FROM_STATE, *METHODS[method], "model.train_on_padding=true")
    assert loss_with_masks(model, batch, False) == loss_with_masks(model, batch, True) > 0
    assert loss_with_masks(model.eval(), batch, False) == 0
