"""Joining shares, against the sum over every pair of values."""

import numpy as np
import pytest

from leakgauge.analysis.attacks.propagation.shares import joined
from leakgauge.errors import InputError
from leakgauge.runtime.threads import in_threads, thread_count

SIZES = [(2**bits, None) for bits in (1, 3, 4, 5, 6, 8, 9)] + [(2, 2), (23, 23), (256, 256)]


def plainly_joined(shares, modulus):
    values = np.arange(shares[0].shape[-1])
    partner = values[:, None] ^ values if modulus is None else (values[:, None] - values) % modulus
    total, *others = (share / share.sum(-1, keepdims=True, dtype=float) for share in shares)
    for share in others:
        total = (total[..., partner] * share[..., None, :]).sum(-1)
    return total


@pytest.mark.parametrize(("size", "modulus"), SIZES)
def test_joined_shares_equal_the_plain_sum_at_any_scale(size, modulus):
    rng = np.random.default_rng(size)
    shares = [
        rng.random((2, 3, size)) ** 8 * 1e-312,
        (rng.random((3, size)) ** 8 * 1e30).astype(np.float32),
        rng.random((size, 3, 2)).T * 1e300,
    ]
    for count in (1, 2, 3):
        expected = plainly_joined(shares[:count], modulus)
        np.testing.assert_allclose(joined(shares[:count], modulus), expected, atol=2e-14)


@pytest.mark.parametrize(("size", "modulus"), [(256, None), (251, 251)])
def test_rounding_never_makes_a_value_much_less_likely_than_it_is(size, modulus):
    shares = list(np.exp(-3000 * np.random.default_rng(0).random((2, 20, size))))
    result, exact = joined(shares, modulus), plainly_joined(shares, modulus)
    assert (exact < 1e-30).any()
    assert result.min() > 0
    assert (result > 0.9 * exact).all()


def test_every_thread_of_the_pool_can_join_many_blocks_at_once():
    shares = list(np.random.default_rng(0).random((2, 2500, 256)))
    for result in in_threads(lambda _: joined(shares)[::499], range(thread_count() + 1)):
        np.testing.assert_allclose(result, plainly_joined([s[::499] for s in shares], None))


@pytest.mark.parametrize("modulus", [None, 4])
@pytest.mark.parametrize(
    "bad", [[0, 0, 0, 0], [1, -0.1, 1, 1], [1, np.nan, 1, 1], [1, np.inf, 1, 1]]
)
def test_what_is_no_likelihood_is_refused(bad, modulus):
    with pytest.raises(InputError):
        joined([np.ones(4), np.array(bad)], modulus)


def test_an_xor_of_values_that_are_no_power_of_two_is_refused():
    with pytest.raises(InputError):
        joined([np.ones(6)] * 2)
