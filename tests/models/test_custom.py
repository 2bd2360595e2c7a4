"""A user's own density, rule and optimiser."""

import copy
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import jaxswitch as js
from jaxswitch.core.runtime import cache
from tests.support import sampled, switching_data

DATA = switching_data("markov", 3)
BUILT_IN = js.Model("y ~ x", js.Markov())


class Normal(eqx.Module):
    log_sigma: float = 0.0

    def log_density(self, y, location):
        return jax.scipy.stats.norm.logpdf(y, location, jnp.exp(self.log_sigma))


class Chain(eqx.Module):
    logits: jax.Array

    def __call__(self, z):
        return jnp.column_stack([jnp.zeros(2), self.logits])


@pytest.mark.slow
def test_own_parts_equal_the_built_in_ones_in_any_units():
    model, built_in = js.Model("y ~ x", js.Custom(rule=Chain(np.zeros(2))), family=Normal()), BUILT_IN.fit(DATA)
    for scale in (1e-4, 1.0, 1e4):
        fit = model.fit(DATA.assign(y=scale * DATA.y))
        assert fit.loglike + 150 * np.log(scale) == pytest.approx(built_in.loglike, abs=1e-5)
    assert fit.nparams == built_in.nparams
    assert_allclose(sorted(fit.se.filter(like="x") / scale), sorted(built_in.se.filter(like="x")), 1e-3)
    assert np.exp(2 * fit.core.family.module().log_sigma) / scale**2 == pytest.approx(built_in.params["sigma2"], 1e-3)
    for call, method in ((fit.simulate, "draw"), (lambda: fit.quantile_residuals, "cdf")):
        with pytest.raises(js.InputError, match=f"needs a method {method}"):
            call()


def test_a_spike_cannot_win_under_an_own_density():
    y = np.random.default_rng(0).normal(size=150)
    y[40:60] = 0.25
    scales = (
        js.Model("y ~ 1", js.Markov(), family=Normal(), variance="switching").fit({"y": y}).params.filter(like="sigma")
    )
    assert np.ptp(scales) < -0.5 * np.log(1e-3)


def test_a_users_code_is_never_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    assert js.Model("y ~ z", family=Normal(0.5)).fit(DATA[:40]).converged
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "optimiser", sampled([optax.adamw(0.05, weight_decay=1e-6), optax.lbfgs()], 2), ids=["adamw", "lbfgs"]
)
def test_an_optax_optimiser_finds_the_same_optimum(optimiser):
    fit = BUILT_IN.fit(DATA, method=optimiser, starts=4, steps=600)
    assert fit.converged
    assert fit.loglike == pytest.approx(BUILT_IN.fit(DATA).loglike, abs=1e-4)
    with pytest.warns(UserWarning, match="did not converge"):
        BUILT_IN.fit(DATA, method=optimiser, starts=4, steps=2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.Custom(rule=Chain), "an instance"),
        (lambda: js.Model("y ~ x", family=Normal), "an instance"),
        (lambda: js.Model("y ~ x", js.Custom(3, rule=Chain(np.zeros(2)))).fit(DATA), "3 by 3 log weights"),
        (lambda: js.Model("y ~ x", js.Custom(rule=Chain(np.zeros(2, int)))).fit(DATA), "has 0 parameters"),
        (lambda: js.Model("y ~ x", js.Custom(rule=Chain(np.zeros(501)))).fit(DATA), "501 parameters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_modules(call, message):
    with pytest.raises(js.InputError, match=message):
        call()


DEGREES = 3.0


class Student(eqx.Module):
    log_scale: float = 0.0

    def log_density(self, y, location):
        return jax.scipy.stats.t.logpdf(y, DEGREES, location, jnp.exp(self.log_scale))


def test_a_module_is_known_by_what_it_computes(monkeypatch, tmp_path, unoptimised):
    def at_estimates(fit, degrees):
        location, log_scale = fit.params
        return scipy.stats.t.logpdf(DATA.y, degrees, location, np.exp(log_scale)).sum()

    first = js.Model("y ~ 1", family=Student()).fit(DATA)
    pickled = pickle.dumps(first)
    assert pickle.loads(pickled).se.equals(copy.deepcopy(first).se)
    monkeypatch.setitem(globals(), "DEGREES", 30.0)
    second = js.Model("y ~ 1", family=Student()).fit(DATA)
    assert (first.loglike, second.loglike) == pytest.approx((at_estimates(first, 3), at_estimates(second, 30)))
    assert first.decoded.terms.sum() == pytest.approx(first.loglike)  # computed only now, and still with 3
    first.save(tmp_path / "fit.json")
    with pytest.raises(js.InputError, match="constants have changed"):
        js.load(tmp_path / "fit.json", family=Student())
    with pytest.raises(js.InputError, match="computes something else"):
        pickle.loads(pickled).decoded  # noqa: B018
