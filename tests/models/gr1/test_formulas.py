"""GR-1's two regressions, from the outputs of its action head and its image decoder."""

import pytest
import torch

from tests.models.formulas import (
    BATCH_SIZE,
    POSES,
    SMALL_VIT,
    WHOLE_IMAGES,
    assert_actions,
    assert_losses,
    calls_of,
    images_of,
    inputs_of,
    masked_mean,
    pixel_weights,
    pose_losses,
    random_model,
)

SMALL = (
    *(*POSES, *WHOLE_IMAGES, *SMALL_VIT, "n_pred_steps=4", "model=gr1", "model.width=8", "model.layers=1"),
    *("model.future_frames=2", "model.decoder.patch=8", "model.decoder.width=8", "model.image_weight=3"),
)
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]


@pytest.mark.parametrize("motion_share", [0, 0.3])
def test_the_loss_is_the_squared_error_of_the_chunk_and_of_the_standardised_future_images(motion_share):
    model, batch = random_model(*SMALL, f"model.motion_share={motion_share}")
    chunks = calls_of(model.action_head)
    images = calls_of(model.decoder)
    outputs = model(batch)

    actions = pose_losses((chunks[0][1] - inputs_of(model, batch)[1]) ** 2, batch["recorded"])["total"]
    future = images_of(batch, "future/")
    squares = (images[0][1].reshape(future.shape) - (future - IMAGENET_MEAN) / IMAGENET_STD) ** 2
    weights = pixel_weights(images_of(batch, "obs/")[:, -1:], future, motion_share)
    pixels = masked_mean(weights * squares, batch["future_recorded"])
    assert_losses(model, batch, outputs, {"actions": actions, "images": pixels, "total": actions + 3 * pixels})


@torch.no_grad()
def test_each_action_and_each_image_is_read_where_its_queries_went_in():
    model, batch = random_model(*SMALL)
    features, _ = inputs_of(model.eval(), batch)
    passes = calls_of(model.blocks)
    images = calls_of(model.decoder)
    actions = model.predict(features, torch.zeros(BATCH_SIZE, 0))
    model(batch)
    ((sequence, *_), hidden), _ = passes

    def outputs_at(queries):
        places = [(sequence[0] == query).all(dim=1).nonzero().item() for query in queries.flatten(0, -2)]
        return hidden[:, places].unflatten(1, queries.shape[:-1])

    assert_actions(model, features, actions, model.action_head(outputs_at(model.action_queries)))
    [((image_tokens,), _)] = images
    torch.testing.assert_close(image_tokens, outputs_at(model.image_queries).flatten(0, 2), rtol=1e-4, atol=1e-4)
