import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial.transform import Rotation, Slerp

from pfp.core.layouts import Layout
from pfp.geometry.rotations import from_rotation, to_rotation
from pfp.models.flow.paths import GeodesicPath, sample_prior
from pfp.processing.ranges import Range
from pfp.processing.representation import Representation

ROTATIONS = Rotation.random(200, rng=0)


def rot6d(rotations):
    return rotations.as_matrix().transpose(0, 2, 1)[:, :2].reshape(-1, 6)


FORMS = {
    "euler": lambda rotations: rotations.as_euler("xyz"),
    "euler_ZYX_deg": lambda rotations: rotations.as_euler("ZYX", degrees=True),
    "euler_zyz": lambda rotations: rotations.as_euler("zyz"),
    "quaternion": lambda rotations: rotations.as_quat(canonical=True),
    "quaternion_wxyz": lambda rotations: rotations.as_quat(canonical=True, scalar_first=True),
    "axis_angle": lambda rotations: rotations.as_rotvec(),
    "rot6d": rot6d,
    "rot6d_rows": lambda rotations: rotations.as_matrix()[:, :2].reshape(-1, 6),
}


def round_trip(word, written):
    """Return rotations as the network sees them, and as they come back from it."""
    form = Representation(Layout.parse([word]))
    recorded = Range(written.shape[1])
    recorded.widen(torch.tensor(written))
    inner = form.encode(torch.tensor(written, dtype=torch.float32))
    return inner.numpy(), form.decode(inner, recorded).numpy()


@pytest.mark.parametrize("word", FORMS)
def test_every_form_agrees_with_scipy(word):
    written = FORMS[word](ROTATIONS)
    part = Layout.parse([word]).parts[0]
    inner, back = round_trip(word, written)
    np.testing.assert_allclose(inner, rot6d(ROTATIONS), atol=2e-6)
    np.testing.assert_allclose(back, written, atol=1e-5 * np.abs(written).max())
    assert to_rotation(written, part).approx_equal(ROTATIONS).all()
    assert to_rotation(from_rotation(ROTATIONS, part), part).approx_equal(ROTATIONS).all()


SMALL_TILTS = Rotation.from_rotvec(np.random.default_rng(0).normal(0, 0.1, (100, 3)))
NEARLY_DOWN = SMALL_TILTS * Rotation.from_rotvec([np.pi, 0, 0])
ROLL, PITCH, YAW = NEARLY_DOWN.as_euler("xyz").T
X_ABOVE_ZERO = NEARLY_DOWN.as_quat() * np.sign(NEARLY_DOWN.as_quat()[:, :1])
HALF_ANGLES = np.arccos(X_ABOVE_ZERO[:, 3:])


@pytest.mark.parametrize(
    ("word", "written"),
    [
        ("euler", np.stack([ROLL, PITCH, YAW], axis=1)),
        ("euler", np.stack([ROLL % (2 * np.pi), PITCH, YAW], axis=1)),
        ("euler", np.stack([ROLL % (2 * np.pi) - np.pi, np.pi - PITCH, YAW - np.pi], axis=1)),
        ("quaternion", X_ABOVE_ZERO),
        ("quaternion", -X_ABOVE_ZERO),
        ("axis_angle", X_ABOVE_ZERO[:, :3] / np.sin(HALF_ANGLES) * 2 * HALF_ANGLES),
    ],
)
def test_a_robot_gets_rotations_back_as_it_writes_them(word, written):
    inner, back = round_trip(word, written)
    np.testing.assert_allclose(inner, rot6d(NEARLY_DOWN), atol=2e-6)
    np.testing.assert_allclose(back, written, atol=1e-5)


@pytest.mark.parametrize("word", ["quaternion", "quaternion_wxyz", "rot6d", "rot6d_rows", "axis_angle"])
def test_a_delta_is_a_rotation_vector_inside(word):
    small = Rotation.from_rotvec(np.random.default_rng(0).normal(0, 0.05, (50, 3)))
    inner, back = round_trip(f"delta_{word}", FORMS[word](small))
    np.testing.assert_allclose(inner, small.as_rotvec(), atol=1e-6)
    np.testing.assert_allclose(back, FORMS[word](small), atol=1e-6)


def test_a_difference_of_wrapped_angles_is_small_inside():
    inner, _ = round_trip("delta_euler", np.array([[6.2, -6.2, 0.1]]))
    np.testing.assert_allclose(inner, [[-0.0832, 0.0832, 0.1]], atol=1e-4)


POSE = Layout.parse(["position", "rot6d", "gripper"])


def poses(rotations, other_columns):
    """Build rows of `POSE` whose position and gripper columns all hold one number."""
    positions = np.full((len(rotations), 3), other_columns)
    grippers = np.full((len(rotations), 1), other_columns)
    return torch.tensor(np.hstack([positions, rot6d(rotations), grippers]))


def test_geodesics_agree_with_slerp():
    start = poses(ROTATIONS[:5], other_columns=0)
    end = poses(ROTATIONS[5:10], other_columns=1)
    times = torch.linspace(0, 1, 5).double()
    paths = GeodesicPath(POSE)
    points = paths.interpolate(start[:, None], end[:, None], times)[:, 0]
    expected = Rotation.concatenate(
        [Slerp([0, 1], ROTATIONS[[index, index + 5]])(float(times[index])) for index in range(5)]
    )
    np.testing.assert_allclose(points[:, 3:9], rot6d(expected), atol=1e-9)
    np.testing.assert_allclose(points[:, [0, 9]], times[:, None].expand(5, 2))
    np.testing.assert_allclose(paths.velocity(start, end)[:, 3:6], (ROTATIONS[:5].inv() * ROTATIONS[5:10]).as_rotvec())


def test_the_kinds_of_noise():
    draws = torch.randn(3000, 4, 10, generator=torch.Generator().manual_seed(0))
    part = POSE.rotations[0]
    angles = to_rotation(sample_prior(draws, "rotations", POSE)[:, 0, 3:9].numpy(), part).magnitude()
    assert stats.kstest(angles, lambda angle: (angle - np.sin(angle)) / np.pi).pvalue > 0.01  # Uniform on SO(3).

    line = sample_prior(draws, "line", POSE)
    assert line[..., :3].diff(n=2, dim=1).abs().max() < 1e-5 < line[..., :3].diff(dim=1).abs().mean()
    assert line[..., 3:].diff(dim=1).abs().max() == 0

    current = torch.tensor(rot6d(ROTATIONS[:1]), dtype=torch.float32).expand(3000, 1, 6)
    near = to_rotation(sample_prior(draws, "near_current", POSE, current)[:, 0, 3:9].numpy(), part)
    turns = (ROTATIONS[0].inv() * near).as_euler("xyz", degrees=True)
    assert stats.kstest(turns.ravel(), "uniform", (-90, 180)).pvalue > 0.01
