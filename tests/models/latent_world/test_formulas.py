"""DINO-WM and PreJEPA. A frame's tokens each hold 8 visual features, then the state's embedding, then the action's."""

import pytest
import torch

from pfp.tensors.noise import normal, uniform
from tests.models.formulas import MOVES, SMALL_VIT, WHOLE_IMAGES, assert_losses, images_of, random_model

SMALL = (
    *(*MOVES, *WHOLE_IMAGES, *SMALL_VIT, "n_obs_steps=2", "dataset.frameskip=2", "model.rates.encoder=null"),
    *("model.embedding_size=4", "model.predictor.layers=1", "model.predictor.head_size=2"),
    *("model.predictor.mlp_size=8", "planner.proprio_weight=0.3"),
)
DINO_WM = (*SMALL, "model=dino_wm", "model.predictor.width=null", "model.decoder.width=16", "model.decoder.share=0.5")
PREJEPA = (*SMALL, "model=prejepa", "model.predictor.width=8", "model.repeats.action=2")


def latents_of(model, batch):
    """Return the standardised patch tokens (B, T, 8, 8), without class tokens, and the state's embedding (B, T, 4)."""
    frames = model.window(batch)
    vectors, images = model.preprocessor(frames, model.preprocessor.anchor(frames))
    patches = model.backbone(vectors[..., :0], images)[:, :, [1, 2, 3, 4, 6, 7, 8, 9]]
    return (patches - model.visual_mean) / model.visual_spread, model.embedders.maps[0](vectors)


def predicted(model, visual, state, actions, action_copies):
    """Return the next frames' visual tokens, and each token's estimate of the state's embedding."""
    embedded = model.embedders.maps[1](model.preprocessor.actions(actions).reshape(len(actions), -1, 2 * 3))
    extra = torch.cat([state, *[embedded] * action_copies], dim=2)
    tokens = model.predictor(torch.cat([visual, extra[:, :, None].expand(-1, -1, 8, -1)], dim=3))
    return tokens[..., :8], tokens[..., 8:12]


def rolled_out(model, visual, state, actions, action_copies):
    """Append each prediction to the two observed frames, and predict the next from the newest two."""
    for start in range(0, actions.shape[1] - 2, 2):
        tokens, estimates = predicted(
            model, visual[:, -2:], state[:, -2:], actions[:, start : start + 4], action_copies
        )
        visual = torch.cat([visual, tokens[:, -1:]], dim=1)
        state = torch.cat([state, estimates[:, -1:].mean(dim=2)], dim=1)
    return visual[:, 2:], state[:, 2:]


def frame_errors(prediction, target):
    return ((prediction - target.detach()) ** 2).flatten(2).mean(dim=2)


def test_dino_wms_loss_is_teacher_forced_and_its_decoder_learns_from_detached_tokens():
    model, batch = random_model(*DINO_WM)
    visual, state = latents_of(model, batch)
    tokens, estimates = predicted(model, visual[:, :2], state[:, :2], batch["action"], action_copies=1)
    losses = {
        "visual": frame_errors(tokens, visual[:, 1:]).mean(dim=1),
        "robot_state": frame_errors(estimates, state[:, 1:, None]).mean(dim=1),
    }

    newest = images_of(batch, "obs/")[:, -1]
    by_camera = (visual[:, 1].detach() * model.visual_spread + model.visual_mean).reshape(-1, 4, 8)
    squares = (model.decoder(by_camera)[0].reshape(newest.shape) - newest) ** 2
    losses["decoder"] = squares.flatten(1).mean(dim=1) * (uniform(batch["key"], "decoder") < 0.5) / 0.5
    total = (8 * losses["visual"] + 4 * losses["robot_state"]) / 12 + losses["decoder"]
    assert_losses(model, batch, model(batch), {**losses, "total": total})


@pytest.mark.parametrize(("noise", "training"), [(0, True), (0.3, True), (0.3, False)])
def test_prejepas_loss_goes_on_from_its_own_predictions_and_no_gradient_reaches_a_target(noise, training):
    model, batch = random_model(*PREJEPA, "model.imagined_steps=3", f"model.latent_noise={noise}")
    visual, state = latents_of(model.train(training), batch)
    observed = visual[:, :2] + training * noise * normal(batch["key"], "latent noise", visual[0, :2].shape)
    tokens, estimates = predicted(model, observed, state[:, :2], batch["action"][:, :4], action_copies=2)
    later_visual, later_state = rolled_out(model, observed, state[:, :2], batch["action"], action_copies=2)
    errors = {
        "visual": [frame_errors(tokens, visual[:, 1:3]), frame_errors(later_visual[:, 1:], visual[:, 3:])],
        "robot_state": [frame_errors(estimates, state[:, 1:3, None]), frame_errors(later_state[:, 1:], state[:, 3:])],
    }
    losses = {name: torch.cat(values, dim=1).mean(dim=1) for name, values in errors.items()}
    total = (8 * losses["visual"] + 4 * losses["robot_state"]) / 12
    assert_losses(model, batch, model(batch), {**losses, "total": total})


@pytest.mark.parametrize(("options", "action_copies"), [(DINO_WM, 1), (PREJEPA, 2)], ids=["dino_wm", "prejepa"])
@torch.no_grad()
def test_it_imagines_by_feeding_predictions_back_and_costs_their_distance_from_the_goal(options, action_copies):
    model, batch = random_model(*options, "model.imagined_steps=3")
    visual, state = latents_of(model.eval(), batch)
    expected = rolled_out(model, visual[:, :2], state[:, :2], batch["action"], action_copies)
    latents = model.encode(model.window(batch))
    imagined = model.imagine({name: values[:, :2] for name, values in latents.items()}, batch["action"])
    torch.testing.assert_close((imagined["visual"], imagined["robot_state"]), expected, rtol=1e-4, atol=1e-4)

    cost = frame_errors(expected[0], visual[:, -1:]) + 0.3 * frame_errors(expected[1], state[:, -1:])
    goal = {name: values[:, -1:] for name, values in latents.items()}
    torch.testing.assert_close(model.goal_cost(imagined, goal), cost, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_prejepas_predictor_gates_each_token_and_adds_a_change():
    model, _ = random_model(*PREJEPA)
    predictor = model.predictor
    for layer, bias in [(predictor.kept, -0.4), (predictor.change, 0.25)]:
        layer.weight.zero_()
        layer.bias.fill_(bias)
    tokens = torch.randn(3, 2, *model.embedders.shape)
    torch.testing.assert_close(predictor(tokens), torch.tensor(1 - 0.4).sigmoid() * tokens + 0.25)
