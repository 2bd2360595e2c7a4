import jax
import numpy as np
import pytest

from jaxswitch.estimation.thresholds import Ranking
from jaxswitch.numerics import chance
from jaxswitch.numerics.loops import ascending

pytestmark = pytest.mark.usefixtures("x64")


def test_random_numbers_are_jaxs():
    key = jax.random.fold_in(jax.random.key(7), 3)
    assert (jax.jit(lambda: chance.uniforms(key, (50, 3)))() == jax.random.uniform(key, (50, 3))).all()
    assert np.allclose(jax.jit(lambda: chance.normals(key, (99,)))(), jax.random.normal(key, (99,)), rtol=1e-12)


def test_the_order_is_a_stable_sorts():
    values = np.random.default_rng(0).normal(size=(300, 3)).round(1) * [1e-200, 1, 1e200] + 0.0
    values[::7] = np.inf
    assert (jax.jit(ascending)(values) == np.argsort(values, axis=0, kind="stable")).all()


def test_values_that_differ_by_rounding_stay_below_their_threshold():
    z = np.array([0.1 + 0.2, 0.3, 5, np.nextafter(0.3, 0), -1, 7])[:, None]
    ranking = jax.jit(Ranking.of)(z, np.ones_like(z))
    assert ranking.next_split[2, 0] == 4 and ranking.values[3, 0] == 0.1 + 0.2
