"""Recursive state in each of the three parts, against a filter that is written out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

from jaxswitch import core
from jaxswitch.core.estimation.decoding import quantile_residuals

pytestmark = pytest.mark.usefixtures("x64", "unoptimised")


class Collapsed(core.AbstractFamily):
    """One variance path, fed by each regime's squared error with that regime's filtered probability."""

    log_level: float = 0.0

    def initial_state(self):
        return jnp.ones_like(self.log_level[0])

    def update(self, state, period):
        return 0.3 + 0.5 * state + 0.2 * (period.filtered * (period.y - period.location) ** 2).sum(0)

    def given(self, state):
        return core.Gaussian(self.log_level + 0.5 * jnp.log(state))


class Reinforced(core.LatentRegimes):
    """A chain whose odds of regime 1 rise with that regime's last filtered probability."""

    def initial_state(self):
        return jnp.zeros_like(self.coefficients[0, 0, 0])

    def update(self, state, period):
        return period.filtered[1]

    def given(self, state):
        return core.LatentRegimes(self.coefficients + state)


class Smoothed(core.Regression):
    """An intercept that moves with an exponentially weighted mean of y."""

    def initial_state(self):
        return jnp.zeros_like(self.switching[0, 0])

    def update(self, state, period):
        return 0.6 * state + 0.2 * period.y

    def given(self, state):
        return core.Regression(self.switching + state, self.common, self.ar, self.switches)


LOGITS, LEVELS, LOG_SCALES = np.array([-1.5, 0.5]), np.array([-1.0, 1.0]), np.array([-0.5, 0.0])
MODEL = core.Switching(
    Reinforced(LOGITS[:, None, None]),
    Smoothed(LEVELS[:, None], np.zeros(0), np.zeros((1, 0)), (True,)),
    Collapsed(LOG_SCALES),
)


def plain_terms(y):
    push, drift, variance, filtered, terms = 0.0, 0.0, 1.0, None, []
    for value in y:
        up = scipy.special.expit(LOGITS + push)
        matrix = np.column_stack([1 - up, up])
        predicted = (np.linalg.matrix_power(matrix, 999)[0] if filtered is None else filtered) @ matrix
        if np.isnan(value):
            filtered = predicted
            terms.append(0.0)
            continue
        joint = predicted * scipy.stats.norm.pdf(value, LEVELS + drift, np.exp(LOG_SCALES) * np.sqrt(variance))
        filtered = joint / joint.sum()
        terms.append(np.log(joint.sum()))
        variance = 0.3 + 0.5 * variance + 0.2 * filtered @ (value - LEVELS - drift) ** 2
        push, drift = filtered[1], 0.6 * drift + 0.2 * value
    return terms


def test_the_likelihood_carries_every_state_and_holds_it_over_a_gap():
    y = np.random.default_rng(0).normal(size=30)
    y[[7, 8, 20]] = np.nan
    assert_allclose(jax.jit(MODEL.loglik_terms)(core.make_sample(y)), plain_terms(y), atol=1e-12)


def test_the_simulator_carries_the_same_states():
    sample = jax.jit(lambda: core.simulate(MODEL, jax.random.key(0), core.make_sample(np.zeros(5000))).sample)()
    residuals = quantile_residuals(MODEL, sample)
    assert scipy.stats.kstest(residuals, "norm").pvalue > 0.01
    assert all(abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.04 for values in (residuals, residuals**2))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_estimator_finds_a_stationary_point_above_the_truth():
    sample = core.simulate(MODEL, jax.random.key(1), core.make_sample(np.zeros(300))).sample
    estimate = jax.jit(lambda: core.fit(MODEL, sample))()
    value, gradient = jax.jit(jax.value_and_grad(core.Switching.loglik))(estimate.model, sample)
    assert value == pytest.approx(float(estimate.loglik), abs=1e-6) and value > MODEL.loglik(sample)
    assert np.abs(gradient.vector).max() < 0.05
