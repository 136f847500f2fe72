import math

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pfp.core.randomness import random_bits, rng_keys_at
from pfp.geometry.cameras import Camera
from pfp.geometry.clouds import clean_clouds, farthest_point_sample, resize_evenly, sample_points, thin_by_voxels
from pfp.geometry.poses import matrix_from_6d, pack_pose, unpack_pose
from pfp.tensors.rotations import orthonormalize_6d


def test_a_pose_round_trips():
    rotation = Rotation.random(rng=0).as_matrix()
    position, restored, openness = unpack_pose(pack_pose(np.array([1, 2, 3]), rotation, 0.5))
    np.testing.assert_allclose(restored, rotation, atol=1e-6)
    assert (position.tolist(), openness) == ([1, 2, 3], 0.5)


def test_gram_schmidt_agrees_with_scipy():
    for columns in np.random.default_rng(0).normal(size=(10, 6)):
        expected = Rotation.align_vectors(columns.reshape(2, 3), np.eye(3)[:2], weights=[np.inf, 1])[0].as_matrix()
        np.testing.assert_allclose(matrix_from_6d(columns), expected, atol=1e-9)
        np.testing.assert_allclose(orthonormalize_6d(torch.tensor(columns)), expected[:, :2].T.ravel(), atol=1e-9)


def test_a_cameras_rays_start_at_the_top_left():
    rays = Camera.looking_at((0, 0, 0), (1, 0, 0), field_of_view_deg=90, resolution=2).rays()
    np.testing.assert_allclose(rays / rays[:, :1], [[1, 0.5, 0.5], [1, -0.5, 0.5], [1, 0.5, -0.5], [1, -0.5, -0.5]])


@given(st.integers(1, 30), st.integers(1, 40), st.integers(0, 5))
def test_sampling_matches_a_brute_force_version(available, count, padding):
    points = np.random.default_rng(available).normal(size=(available, 3)).astype(np.float32)
    rng_keys = rng_keys_at(0, [count])
    ranks = random_bits(rng_keys, "points", np.arange(available))[0].tolist()
    order = sorted(range(available), key=ranks.__getitem__)
    padded = np.vstack([np.zeros((padding, 3)), points, np.full((padding, 3), np.nan)])
    sampled = sample_points(clean_clouds(padded[None]), count, rng_keys)[0]
    np.testing.assert_array_equal(sampled, [points[order[index % available]] for index in range(count)])


def test_every_point_is_as_likely_as_another():
    clouds = np.tile(np.arange(1.0, 21)[None, :, None], (4000, 1, 3))
    chosen = sample_points(clouds, 5, rng_keys_at(0, np.arange(4000)))[..., 0]
    assert stats.chisquare(np.unique(chosen, return_counts=True)[1]).pvalue > 0.01


def test_a_short_cloud_repeats_its_own_points():
    assert resize_evenly(np.array([[1], [2]]), 4).ravel().tolist() == [1, 1, 2, 2]


@given(st.integers(2, 30), st.integers(2, 12))
def test_farthest_points_match_a_brute_force_version(available, count):
    points = np.random.default_rng(available).normal(size=(available, 6)).tolist()
    centre = np.mean(points, axis=0)[:3]
    chosen = [max(points, key=lambda point: math.dist(point[:3], centre))]
    while len(chosen) < min(count, available):
        chosen.append(max(points, key=lambda point: min(math.dist(point[:3], other[:3]) for other in chosen)))
    assert sorted(farthest_point_sample(np.array(points), count).tolist()) == sorted(chosen)


def test_a_dense_cloud_is_covered_by_its_farthest_points():
    points = np.random.default_rng(0).uniform(size=(50_000, 3)) * [1, 1, 0]

    def largest_gap(kept):
        distances, _ = KDTree(kept).query(points)
        return distances.max()

    assert largest_gap(farthest_point_sample(points, 100)) < 0.13 < largest_gap(points[:100])


@given(st.integers(1, 200))
def test_voxels_match_a_brute_force_version(count):
    points = np.random.default_rng(count).normal(size=(count, 6))
    first_in_voxel = {}
    for point in points.tolist():
        voxel = tuple(math.floor(coordinate / 0.8) for coordinate in point[:3])
        first_in_voxel.setdefault(voxel, point)
    assert thin_by_voxels(points, 0.8).tolist() == list(first_in_voxel.values())
