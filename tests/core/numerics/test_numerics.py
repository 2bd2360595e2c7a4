import itertools

import jax
import numpy as np
import pytest

from jaxswitch.core import Sample, blank_model
from jaxswitch.core.estimation.standardise import standardise
from jaxswitch.core.estimation.thresholds import SortedCovariate
from jaxswitch.core.numerics import batched_random
from jaxswitch.core.numerics.linalg import sum_of_outer_products
from jaxswitch.core.numerics.sorting import ascending
from jaxswitch.core.runtime import batching

pytestmark = pytest.mark.usefixtures("x64")


def test_each_key_of_a_batch_gives_its_own_numbers():
    keys = jax.random.split(jax.random.key(7), 3)
    assert (batched_random.uniform(keys, (50, 2))[..., 1] == jax.random.uniform(keys[1], (50, 2))).all()
    assert (batched_random.normal(keys, (99,))[:, 2] == jax.random.normal(keys[2], (99,))).all()


@pytest.mark.parametrize(("length", "batch"), [(300, 3), (16, 18), (176, 18), (257, 18)])
def test_the_order_is_a_stable_sorts(length, batch):
    values = np.random.default_rng(0).normal(size=(length, batch)).round(1) * np.resize([1e-200, 1, 1e200], batch) + 0.0
    values[::7] = np.inf
    assert (jax.jit(ascending)(values) == np.argsort(values, axis=0, kind="stable")).all()


def test_the_sum_of_outer_products_is_the_cross_product_matrix():
    rows = np.random.default_rng(0).normal(size=(20, 3, 2))
    assert np.allclose(jax.jit(sum_of_outer_products)(rows), np.einsum("tib,tjb->ijb", rows, rows))


def test_columns_that_nearly_repeat_come_out_orthonormal():
    gaps, (a, b, c) = np.array([1, 1e-2, 1e-5, 1e-7, 2e-10]), np.random.default_rng(0).normal(size=(3, 200, 1))
    x, y = np.stack([1 + 0 * gaps * a, 1 + gaps * a, 5 + a + np.sqrt(gaps) * b], axis=1), 3 + 2 * a + gaps**0.2 * c
    standard = jax.jit(lambda *given: standardise(blank_model(None, [True] * 3), Sample(*given)))(
        y, x, x[:, :0], 1 + 0 * y
    )
    columns = np.concatenate([standard.sample.x, standard.sample.y[:, None]], axis=1).transpose(2, 0, 1)
    assert np.abs(columns.mT @ columns / 200 - np.eye(4)).max() < 1e-12
    scales = np.linalg.qr(np.concatenate([x, y[:, None]], axis=1).transpose(2, 0, 1))[1][:, -1, -1] / 200**0.5
    assert np.allclose(standard.inward.y_scale, np.abs(scales), rtol=1e-3, atol=0)


def test_values_that_differ_by_rounding_stay_below_their_threshold():
    z = np.array([0.1 + 0.2, 0.3, 5, np.nextafter(0.3, 0), -1, 7])[:, None]
    ranking = jax.jit(SortedCovariate.of)(z, np.ones_like(z))
    assert ranking.next_split[2, 0] == 4 and ranking.values[3, 0] == 0.1 + 0.2


@pytest.mark.parametrize("cores", [1, 2, 7])
def test_blocks_hold_each_sample_once_and_keep_the_cores_busy(cores):
    for count, size in itertools.product([0, 1, 9, 50, 64, 199, 1000], [1, 4, 64]):
        blocks = list(batching.blocks(count, size, cores))
        assert [i for indices, wanted in blocks for i in indices[wanted]] == list(range(count))
        assert all(len(indices) == size and wanted[0] and indices.max() < count for indices, wanted in blocks)
        assert len(blocks) % cores == 0 or count < cores * size or size == 1
