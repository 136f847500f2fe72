"""Colour keypoints, on drawn scenes whose objects' places are known."""

import pytest
import torch

from pfp.nets.backbones.color_keypoints import ColorKeypoints, _sums_in_balls

HEIGHT = 60
WIDTH = 80
PIXELS_IN_A_UNIT = 4  # A tenth of half the width.


def scenes(seed, count=40, noise=0.0):
    """A red and a nearly red object, which move, beside a blue one that does not, on a shaded table."""
    generator = torch.Generator().manual_seed(seed)
    images = torch.linspace(0.3, 0.6, WIDTH).expand(count, 3, HEIGHT, WIDTH).clone()
    images[:, :, :4, :4] = torch.tensor([0.0, 0.0, 1.0])[:, None, None]
    places = torch.randint(0, 20, (count, 2, 2), generator=generator) + torch.tensor([[5, 5], [30, 50]])
    for image, corners in zip(images, places, strict=True):
        for (row, column), color, side in zip(corners, ([1.0, 0, 0], [0.8, 0, 0.1]), (5, 3), strict=True):
            image[:, row : row + side, column : column + side] = torch.tensor(color)[:, None, None]
    images += noise * torch.randn(images.shape, generator=generator)
    return images.clamp(0, 1), places.float()


@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_it_finds_the_moving_objects_and_places_them_in_new_scenes(noise):
    keypoints = ColorKeypoints(HEIGHT, WIDTH, count=4)
    assert keypoints.fit(scenes(0, noise=noise)[0]) == 2
    images, places = scenes(1, noise=noise)
    found = keypoints(images).unflatten(1, (4, 3))
    moves = PIXELS_IN_A_UNIT * (found - found[0])[:, :2, :2]
    torch.testing.assert_close(moves, places - places[0], atol=0.6 if noise else 1e-3, rtol=0)
    assert found[..., 2].tolist() == [[0, 0, 1, 1]] * len(images)


def test_a_hidden_object_is_flagged_at_its_usual_place():
    keypoints = ColorKeypoints(HEIGHT, WIDTH, count=2)
    keypoints.fit(scenes(0)[0])
    images, _ = scenes(1, count=1)
    images[..., :30, :30] = 0.5
    hidden, seen = keypoints(images).reshape(2, 3)
    assert hidden.tolist() == [0, 0, 1] and seen[2] == 0


@pytest.mark.parametrize(
    "images", [torch.zeros(1, 3, HEIGHT, WIDTH), torch.ones(3, 3, HEIGHT, WIDTH), scenes(0, 4, 5.0)[0]]
)
def test_blank_frames_and_noise_give_no_keypoints(images):
    keypoints = ColorKeypoints(HEIGHT, WIDTH, count=2)
    assert keypoints.fit(images) == 0
    assert keypoints(images).tolist() == [[0, 0, 1, 0, 0, 1]] * len(images)


def test_only_the_best_blobs_are_kept():
    keypoints = ColorKeypoints(HEIGHT, WIDTH, count=1)
    images, places = scenes(0)
    assert keypoints.fit(images) == 1
    torch.testing.assert_close(
        PIXELS_IN_A_UNIT * keypoints(images)[:, :2], places[:, 0] - places[:, 0].mean(dim=0), atol=1e-3, rtol=0
    )


def test_the_sums_in_balls_are_those_over_all_colours():
    generator = torch.Generator().manual_seed(0)
    colors = torch.randint(64, (3000, 3), generator=generator).float()
    balls = torch.cat([colors[:400], 2.0 ** torch.randint(1, 5, (400, 1), generator=generator)], dim=1)
    values = torch.rand(3000, 2, 4, generator=generator)
    is_inside = (balls[:, None, :3] - colors).square().sum(dim=2) < balls[:, 3:] ** 2
    torch.testing.assert_close(_sums_in_balls(balls, colors, values), torch.tensordot(is_inside.float(), values, 1))
