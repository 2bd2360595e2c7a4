import itertools

import jax
import numpy as np
import pytest
import scipy.special

from jaxswitch.core import Sample, blank_model
from jaxswitch.estimation.scaling import standardise
from jaxswitch.estimation.thresholds import Ranking
from jaxswitch.numerics import batching, chance
from jaxswitch.numerics.sorting import OrderStatistics, ascending
from jaxswitch.numerics.special import normal_quantile

pytestmark = pytest.mark.usefixtures("x64")


def test_random_numbers_are_jaxs():
    key = jax.random.fold_in(jax.random.key(7), 3)
    assert (jax.jit(lambda: chance.uniforms(key, (50, 3)))() == jax.random.uniform(key, (50, 3))).all()
    assert np.allclose(jax.jit(lambda: chance.normals(key, (99,)))(), jax.random.normal(key, (99,)), rtol=1e-12)


@pytest.mark.parametrize(("length", "lanes"), [(300, 3), (16, 18), (176, 18), (257, 18)])
def test_the_order_is_a_stable_sorts(length, lanes):
    values = np.random.default_rng(0).normal(size=(length, lanes)).round(1) * np.resize([1e-200, 1, 1e200], lanes) + 0.0
    values[::7] = np.inf
    assert (jax.jit(ascending)(values) == np.argsort(values, axis=0, kind="stable")).all()


def test_columns_that_nearly_repeat_come_out_orthonormal():
    gaps, (a, b, c) = np.array([1, 1e-2, 1e-5, 1e-7, 2e-10]), np.random.default_rng(0).normal(size=(3, 200, 1))
    x, y = np.stack([1 + 0 * gaps * a, 1 + gaps * a, 5 + a + np.sqrt(gaps) * b], axis=1), 3 + 2 * a + gaps**0.2 * c
    found = jax.jit(lambda *given: standardise(blank_model(None, [True] * 3), Sample(*given)))(
        y, x, x[:, :0], 1 + 0 * y
    )
    columns = np.concatenate([found.sample.x, found.sample.y[:, None]], axis=1).transpose(2, 0, 1)
    assert np.abs(columns.mT @ columns / 200 - np.eye(4)).max() < 1e-12
    scales = np.linalg.qr(np.concatenate([x, y[:, None]], axis=1).transpose(2, 0, 1))[1][:, -1, -1] / 200**0.5
    assert np.allclose(found.inward.y_scale, np.abs(scales), rtol=1e-3, atol=0)


def test_values_that_differ_by_rounding_stay_below_their_threshold():
    z = np.array([0.1 + 0.2, 0.3, 5, np.nextafter(0.3, 0), -1, 7])[:, None]
    ranking = jax.jit(Ranking.of)(z, np.ones_like(z))
    assert ranking.next_split[2, 0] == 4 and ranking.values[3, 0] == 0.1 + 0.2


@pytest.mark.parametrize("cores", [1, 2, 7])
def test_blocks_hold_each_sample_once_and_keep_the_cores_busy(cores, monkeypatch):
    monkeypatch.setattr(batching, "workers", lambda: cores)
    for count, size in itertools.product([0, 1, 9, 50, 64, 199, 1000], [1, 4, 64]):
        found = list(batching.blocks(count, size))
        assert [i for own, wanted in found for i in own[wanted]] == list(range(count))
        assert all(len(own) == size and wanted[0] and own.max() < count for own, wanted in found)
        assert len(found) % cores == 0 or count < cores * size or size == 1


def test_the_normal_quantile_is_exact_in_every_region():
    tails = np.append(np.geomspace(1e-300, 0.5, 2000), np.linspace(1e-3, 0.5, 2000))
    np.testing.assert_allclose(jax.jit(normal_quantile)(tails, False), scipy.special.ndtri(tails), 5e-15, 1e-16)
    assert normal_quantile(0.025, True) == pytest.approx(1.959963984540054, abs=1e-14)


def test_order_statistics_asked_for_in_any_order_are_a_sorts():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3, 2, 500)).round(1)
    values[0, 0, :9], values[1, 1, 50:99] = np.nan, np.inf
    ranked, ordered = OrderStatistics(values), np.sort(values)
    for rank in [0, 499, *rng.integers(500, size=200)]:
        np.testing.assert_array_equal(ranked[rank], ordered[..., rank])
