"""The skewed t and the discrete families, against SciPy, numerical integrals, statsmodels and depmixS4."""

import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import jaxswitch as js
from jaxswitch import core
from jaxswitch.core.numerics import special
from tests.support import dataset, reference, slow_if

PEERS = reference("one_regime_families")
pytestmark = pytest.mark.usefixtures("unoptimised")


def test_the_vectorised_logarithms_equal_numpys(x64):
    values = np.exp(np.append(np.random.default_rng(0).normal(0, [[1e-6], [1], [150]], (3, 300)), [0, np.inf, -np.inf]))
    with np.errstate(divide="ignore"):
        assert_allclose(jax.jit(special.log)(values), np.log(values), rtol=1e-14)
    assert np.isnan(special.log(np.array([-1.0, np.nan]))).all()
    assert_allclose(jax.jit(special.log1p)(values[:-2]), np.log1p(values[:-2]), rtol=1e-14)
    bases = np.geomspace(1e-9, 1e13, 23)[:, None]
    sums = np.log(bases + np.arange(50.0)).cumsum(1)
    assert_allclose(jax.jit(special.log_rising)(bases, np.arange(1.0, 51)), sums, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("df, skew", [(4.5, 0.6), (30.0, 1.7)])
def test_the_skewed_t_has_the_moments_and_tails_of_its_density(df, skew, x64):
    family, zero = core.SkewedT(log_df=np.log(df), log_skew=np.log(skew)).for_regimes(1), np.zeros(1)
    log_density = jax.jit(lambda y: family.log_density(y, zero)[0])

    def integral(power, upper=np.inf):
        return scipy.integrate.quad(lambda y: y**power * np.exp(log_density(y)), -np.inf, upper)[0]

    assert [integral(power) for power in range(3)] == pytest.approx([1, 0, df / (df - 2)], abs=1e-6)
    assert jax.jit(lambda f: f.downside_share)(family).item() == pytest.approx(integral(2, 0) / integral(2), abs=1e-6)
    tails = jax.jit(jax.vmap(lambda y: family.tails(y, zero)))
    points = np.array([-3.0, 0.1, 2.0])
    assert_allclose(np.hstack(tails(points)), [[integral(0, y), 1 - integral(0, y)] for y in points], atol=1e-7)
    draws = jax.jit(family.noise, static_argnums=1)(jax.random.key(0), 5000)
    assert scipy.stats.kstest(tails(draws)[0][:, 0], "uniform").pvalue > 0.01


P = scipy.special.expit(0.7)
COUNTS = {
    "binary": (core.Binomial(), scipy.stats.bernoulli(P)),
    "binomial": (core.Binomial(common_trials=30), scipy.stats.binom(30, P)),
    "negative binomial": (core.NegativeBinomial(np.log(0.5)), scipy.stats.nbinom(2, 2 / (2 + np.exp(0.7)))),
    "beta-binomial": (
        core.BetaBinomial(np.log(0.4), common_trials=30),
        scipy.stats.betabinom(30, P / 0.4, (1 - P) / 0.4),
    ),
}


@pytest.mark.parametrize("name", slow_if(lambda name: name != "negative binomial", COUNTS))
def test_discrete_families_equal_scipys(name, x64):
    family, theirs, location = COUNTS[name][0].for_regimes(1), COUNTS[name][1], np.array([0.7])
    counts = np.arange(min(theirs.support()[1], 30) + 1.0)
    ours = jax.jit(jax.vmap(lambda y: (family.log_density(y, location), family.cdf(y + 0.5, location))))(counts)
    assert_allclose(ours[0][:, 0], theirs.logpmf(counts), atol=1e-10)
    assert_allclose(ours[1][:, 0], theirs.cdf(counts), atol=1e-6)
    assert_allclose(np.ravel(family.moments(location)), theirs.stats())
    draws = jax.jit(jax.vmap(lambda key: family.draw(key, location)))(jax.random.split(jax.random.key(0), 10_000))
    assert np.abs((draws <= counts).mean(0) - theirs.cdf(counts)).max() < 0.02


ONE_REGIME = {
    "logit": (js.Model("recession ~ growth", family="binary"), "hamilton_gnp"),
    "binomial": (js.Model("count ~ time", family="binomial", trials="n"), "discoveries"),
    "negative_binomial": (js.Model("count ~ time", family="Negative_Binomial"), "discoveries"),
}


@pytest.mark.parametrize("name", slow_if(lambda name: name != "binomial", ONE_REGIME))
def test_one_regime_equals_statsmodels(name):
    (model, file), theirs = ONE_REGIME[name], PEERS["statsmodels"][name]
    fit = model.fit(dataset(file).assign(n=lambda data: 12 + np.arange(len(data)) % 5))
    assert fit.loglike == pytest.approx(theirs["loglik"], abs=1e-7)
    assert_allclose([fit.params, fit.se], [theirs["params"], theirs["se"]], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxswitch.errors.FitWarning")
@pytest.mark.parametrize("name", ["binary", "binomial"])
def test_two_regimes_reach_depmixs4s_optimum(name):
    response, file, trials = ("I(growth > 0)", "hamilton_gnp", 1) if name == "binary" else ("count", "discoveries", 12)
    fit = js.Model(f"{response} ~ 1", js.Markov(initial="estimated"), family="binomial", trials=trials).fit(
        dataset(file)
    )
    assert -1e-4 < fit.loglike - PEERS["depmixS4"][name] < 1


@pytest.mark.parametrize(
    "options, message",
    [
        ({"family": "binomial"}, "A binary response is 0 or 1, but count is 5 at row 0"),
        ({"family": "binomial", "trials": 10}, "count is 12 of 10"),
        ({"family": "binomial", "trials": "I(count + 0.5)"}, "holds the current response"),
        ({"family": "binomial", "trials": "I(time / 2 + 20)"}, "count is 5 of 20.5"),
        ({"family": "beta-binomial"}, "needs trials above 1"),
        ({"family": "poisson", "trials": 3}, "trials is for"),
        ({"family": "binomial", "trials": "a + b"}, "a number or one term"),
    ],
)
def test_successes_that_do_not_suit_their_trials_are_refused(options, message):
    with pytest.raises(js.InputError, match=message):
        js.Model("count ~ 1", **options).fit(dataset("discoveries"))


@pytest.mark.slow
def test_separation_is_named():
    with pytest.warns(js.FitWarning, match="separation"):
        js.Model("I(growth > 0) ~ w", family="binary").fit(dataset("hamilton_gnp").assign(w=lambda data: data.growth))
