"""LeWorldModel's two losses, and its rollouts."""

import torch

from pfp.tensors.noise import normal
from tests.models.formulas import MOVES, SMALL_CNN, WHOLE_IMAGES, assert_losses, calls_of, random_model

SMALL = (
    *(*MOVES, *WHOLE_IMAGES, *SMALL_CNN, "n_obs_steps=2", "dataset.frameskip=2", "model=lewm", "model.latent_size=4"),
    *("model.projector_size=8", "model.predictor.width=8", "model.predictor.layers=1", "model.predictor.mlp_size=8"),
    *("model.imagined_steps=3", "model.directions=5", "model.sigreg_weight=0.3", "model.use_decoder=false"),
)


def predicted(model, z, actions):
    """Predict frames 1 and 2 from the two observed ones, and each later one from the newest two."""
    grouped = model.preprocessor.actions(actions).reshape(len(z), -1, 2 * 3)
    first = model.predictor(z[:, :2], grouped[:, :2])
    frames = [z[:, 1], first[:, 1]]
    for start in (1, 2):
        frames.append(model.predictor(torch.stack(frames[-2:], dim=1), grouped[:, start : start + 2])[:, -1])
    return torch.stack([first[:, 0], *frames[1:]], dim=1)


def epps_pulley(points):
    """B ∫ |mean(exp(itx)) - g(t)|² g(t) dt for (B,) points, with g(t) = exp(-t²/2), by 33 knots from -3 to 3."""
    t = torch.linspace(-3, 3, 33)
    gaussian = torch.exp(-(t**2) / 2)
    gap = torch.exp(1j * torch.outer(points, t)).mean(dim=0) - gaussian
    return len(points) * torch.trapezoid((gap * gap.conj()).real * gaussian, t)


def test_the_loss_is_the_prediction_error_plus_sigreg_and_stops_no_gradient():
    model, batch = random_model(*SMALL)
    z = model.encode(model.window(batch))["latent"]
    prediction = ((predicted(model, z, batch["action"]) - z[:, 1:]) ** 2).mean(dim=(1, 2))
    directions = normal(batch["key"].min()[None], "directions", (4, 5))[0].T
    statistics = [epps_pulley(frame @ (u / u.norm())) for frame in z.unbind(dim=1) for u in directions]
    sigreg = torch.stack(statistics).mean().expand(len(z))
    expected = {"prediction": prediction, "sigreg": sigreg, "total": prediction + 0.3 * sigreg}
    assert_losses(model, batch, model(batch), expected)


@torch.no_grad()
def test_it_imagines_by_feeding_predictions_back_and_costs_their_distance_from_the_goal():
    model, batch = random_model(*SMALL)
    z = model.eval().encode(model.window(batch))["latent"]
    expected = predicted(model, z, batch["action"])[:, 1:]
    changes = calls_of(model.predictor.change)
    imagined = model.imagine({"latent": z[:, :2]}, batch["action"])
    torch.testing.assert_close(imagined["latent"], expected)
    summed_changes = torch.stack([change[:, -1] for _, change in changes], dim=1).cumsum(dim=1)
    torch.testing.assert_close(expected, z[:, 1:2] + summed_changes)
    cost = model.goal_cost(imagined, {"latent": z[:, -1:]})
    torch.testing.assert_close(cost, ((expected - z[:, -1:]) ** 2).mean(dim=2))
