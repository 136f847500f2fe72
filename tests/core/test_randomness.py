import numpy as np
import torch
from scipy import stats

from pfp.core.randomness import rng_keys_at, split_mix, uniform
from pfp.tensors import noise


def test_split_mix_gives_the_reference_sequence():
    outputs = split_mix(np.array([1234567]), np.arange(3)).astype(np.uint64)
    assert outputs.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_numpy_and_torch_draw_the_same_numbers():
    rng_keys = rng_keys_at(3, np.arange(50))
    np.testing.assert_array_equal(noise.uniform(torch.from_numpy(rng_keys), "a", (7,)), uniform(rng_keys, "a", 7))


def test_a_draw_does_not_depend_on_its_batch():
    whole = uniform(rng_keys_at(0, np.arange(10)), "a", 4)
    np.testing.assert_array_equal(uniform(rng_keys_at(0, [7, 2]), "a", 4), whole[[7, 2]])


def test_normal_draws_are_normal_and_independent():
    def draw(seed, purpose):
        return noise.normal(torch.from_numpy(rng_keys_at(seed, np.arange(20_000))), purpose, (2,)).numpy()

    draws = draw(0, "a")
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    for other in (draws[:, 1], np.roll(draws[:, 0], 1), draw(1, "a")[:, 0], draw(0, "b")[:, 0]):
        assert abs(np.corrcoef(draws[:, 0], other)[0, 1]) < 0.03
