"""Flow matching on straight lines, and on SO(3) with SciPy's rotations."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from scipy.stats import norm

from pfp.tensors.noise import normal, uniform
from tests.models.formulas import FROM_STATE, assert_actions, assert_losses, inputs_of, pose_losses, random_model

SMALL = (*FROM_STATE, "denoiser.width=16", "denoiser.blocks=1", "model.steps=4")
SHARES = np.arange(4) / 4
STEP_SIZES = {"linear": np.ones(4), "cosine": 1 + np.cos(np.pi * SHARES), "exp": np.exp(-4 * SHARES)}


def network(model, features, x_t, t):
    return model.denoiser(x_t, 20 * torch.as_tensor(t, dtype=torch.float32).expand(len(x_t)), features["condition"])


def euler_steps(schedule):
    """Pair each step's time with its size."""
    sizes = STEP_SIZES[schedule] / STEP_SIZES[schedule].sum()
    return zip(sizes.cumsum() - sizes, sizes, strict=True)


@pytest.mark.parametrize(("prediction", "loss"), [("velocity", "l2"), ("target", "l1")])
@pytest.mark.parametrize("precondition", [False, True])
def test_the_loss_regresses_the_velocity_or_the_end_of_a_straight_path(prediction, loss, precondition):
    """x_t = (1 - t) x_0 + t x_1, whose velocity is x_1 - x_0."""
    model, batch = random_model(
        *SMALL,
        f"model.prediction={prediction}",
        f"model.loss={loss}",
        "model.times=uniform",
        "model.draws=1",
        f"model.precondition={precondition}",
    )
    features, x_1 = inputs_of(model, batch)
    x_0 = normal(batch["key"], "noise", x_1.shape[1:])
    t = uniform(batch["key"], "time", (1, 1))
    x_t = (1 - t) * x_0 + t * x_1
    output = network(model, features, t * x_t if precondition else x_t, t.flatten())
    errors = output - (x_1 - x_0 if prediction == "velocity" else x_1)
    expected = pose_losses(errors**2 if loss == "l2" else errors.abs(), batch["recorded"])
    assert_losses(model, batch, model(batch), expected)


@pytest.mark.parametrize(
    ("prediction", "schedule"), [("velocity", "exp"), ("velocity", "cosine"), ("target", "linear")]
)
@torch.no_grad()
def test_sampling_takes_euler_steps(prediction, schedule):
    model, batch = random_model(*SMALL, f"model.prediction={prediction}", f"model.schedule={schedule}")
    features, _ = inputs_of(model.eval(), batch)
    x_t = x_0 = normal(batch["key"], "sampling", model.noise_shape)
    for t, size in euler_steps(schedule):
        output = network(model, features, x_t, t)
        x_t = x_t + size * (output if prediction == "velocity" else (output - x_t) / (1 - t))
    assert_actions(model, features, model.predict(features, x_0), x_t)


def rotations_of(poses):
    """Columns 3 to 9 are a matrix's first two columns, made orthonormal by Gram-Schmidt."""
    first, second = poses[..., 3:9].reshape(-1, 2, 3).double().numpy().swapaxes(0, 1)
    third = np.cross(first, second)
    matrices = np.stack([first, np.cross(third, first), third], axis=2)
    return Rotation.from_matrix(matrices / np.linalg.norm(matrices, axis=1, keepdims=True))


def with_rotations(values, columns):
    """Put (B * H, size) `columns` between the position and the gripper of (B, H, ...) values."""
    middle = torch.tensor(columns, dtype=torch.float32).unflatten(0, values.shape[:2])
    return torch.cat([values[..., :3], middle, values[..., -1:]], dim=2)


def posed(values, rotations):
    return with_rotations(values, rotations.as_matrix().swapaxes(1, 2).reshape(-1, 9)[:, :6])


def so3_velocity(x_0, x_1):
    """Log(R_0ᵀ R_1) for the rotation, and x_1 - x_0 for the rest."""
    return with_rotations(x_1 - x_0, (rotations_of(x_0).inv() * rotations_of(x_1)).as_rotvec())


def so3_moved(x, change):
    """R Exp(ω) for the rotation, and a sum for the rest."""
    turns = Rotation.from_rotvec(change[..., 3:6].reshape(-1, 3).numpy())
    return posed(x + with_rotations(change, np.zeros((len(turns), 6))), rotations_of(x) * turns)


def so3_start(draws, batch, noise):
    if noise == "rotations":
        return posed(draws, rotations_of(draws))
    if noise == "near_identity":
        axes, angles, _ = draws[..., 3:9].reshape(-1, 6).split([3, 1, 2], dim=1)
        return posed(draws, Rotation.from_rotvec((axes / axes.norm(dim=1, keepdim=True) * angles).numpy()))
    current = rotations_of(batch["obs/robot_state"][:, -1:].expand_as(draws))
    angles = np.pi * (norm.cdf(draws[..., 3:6].reshape(-1, 3)) - 0.5)
    return posed(draws, current * Rotation.from_euler("xyz", angles))


@pytest.mark.parametrize("noise", ["rotations", "near_current", "near_identity"])
def test_the_so3_loss_regresses_the_angular_velocity_along_a_geodesic(noise):
    """R_t = R_0 Exp(t ω), with ω = Log(R_0ᵀ R_1)."""
    model, batch = random_model(*SMALL, "model=flow_so3", "model.prediction=velocity", f"model.noise={noise}")
    features, x_1 = inputs_of(model, batch)
    torch.testing.assert_close(x_1[..., 3:9], batch["action"][..., 3:9])
    x_0 = so3_start(normal(batch["key"], "noise", x_1.shape[1:]), batch, noise)
    t = uniform(batch["key"], "time", (1, 1))
    velocity = so3_velocity(x_0, x_1)
    errors = network(model, features, so3_moved(x_0, t * velocity), t.flatten()) - velocity
    assert_losses(model, batch, model(batch), pose_losses(errors**2, batch["recorded"]))


@pytest.mark.parametrize("prediction", ["velocity", "target"])
@torch.no_grad()
def test_so3_sampling_takes_euler_steps_by_the_exponential_map(prediction):
    model, batch = random_model(*SMALL, "model=flow_so3", f"model.prediction={prediction}", "model.schedule=exp")
    features, _ = inputs_of(model.eval(), batch)
    draws = normal(batch["key"], "sampling", model.noise_shape)
    x_t = so3_start(draws, batch, "near_current")
    for t, size in euler_steps("exp"):
        output = network(model, features, x_t, t)
        x_t = so3_moved(x_t, size * (output if prediction == "velocity" else so3_velocity(x_t, output) / (1 - t)))
    assert_actions(model, features, model.predict(features, draws), x_t)
