"""Switching GARCH against MSGARCH, arch and a plain filter. Some tests also take the manual's own family."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.special
import scipy.stats

import jaxswitch as js
from tests.support import dataset, manuals_families, reference, sampled, slow_if, with_params

Garch, StudentGjr = manuals_families()
MSGARCH = reference("msgarch")["cases"]
MODEL = js.Model("ret ~ 0", js.Markov(), variance="garch")
MANUALS = js.Model("ret ~ 0", js.Markov(), variance="switching", family=Garch())
ARCH = reference("one_regime_families")["arch"]
TRUTH = {"omega[0]": 0.02, "omega[1]": 0.5, "alpha[0]": 0.05, "alpha[1]": 0.2, "beta[0]": 0.85, "beta[1]": 0.7}
TRUTH |= {"p[0->0]": 0.98, "p[1->1]": 0.96}


def unpacked(params):
    omega, alpha, beta = (np.array([params[f"{name}[{j}]"] for j in (0, 1)]) for name in ("omega", "alpha", "beta"))
    stay = params["p[0->0]"], params["p[1->1]"]
    return omega, alpha, beta, np.array([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])


def plain_filter(params, y):
    """The log-likelihood from the second row on, and the next period's standard deviation."""
    omega, alpha, beta, matrix = unpacked(params)
    variance, filtered, loglik = omega / (1 - alpha - beta), np.linalg.matrix_power(matrix, 2**20)[0], 0.0
    for t, error in enumerate(y):
        if t:
            joint = filtered @ matrix * np.exp(-0.5 * error**2 / variance) / np.sqrt(2 * np.pi * variance)
            filtered, loglik = joint / joint.sum(), loglik + np.log(joint.sum())
        variance = omega + alpha * error**2 + beta * variance
    return loglik, np.sqrt(filtered @ matrix @ variance)


def plain_sample(seed, length=400):
    (omega, alpha, beta, matrix), rng, regime, y = unpacked(TRUTH), np.random.default_rng(seed), 0, []
    variance = omega / (1 - alpha - beta)
    for _ in range(length):
        regime = rng.choice(2, p=matrix[regime])
        y.append(np.sqrt(variance[regime]) * rng.normal())
        variance = omega + alpha * y[-1] ** 2 + beta * variance
    return pd.DataFrame({"ret": y})


def returns_of(case):
    file, *years = case["dataset"].split(", ")
    return dataset(file).loc[years[0][:4] : years[0][-4:]] if years else dataset(file)


def model_of(name, from_manual=False):
    if from_manual:
        return dataclasses.replace(MANUALS, family=StudentGjr()) if "gjr" in name else MANUALS
    return dataclasses.replace(MODEL, variance="gjr", family="t") if "gjr" in name else MODEL


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_the_likelihood_and_forecasts_equal_a_plain_filters():
    data = plain_sample(0)
    fit, (loglik, deviation) = with_params(MODEL, TRUTH, data), plain_filter(TRUTH, data.ret)
    assert fit.params.to_dict() == pytest.approx(TRUTH) and fit.nobs == 399
    assert fit.decoded.terms.sum() == pytest.approx(loglik, abs=1e-9)
    forecast = fit.forecast(300, paths=20_000)
    assert forecast.exact_steps() == 1 and forecast.variance.iloc[0] == pytest.approx(deviation**2)
    assert forecast.drawn[0].std() == pytest.approx(deviation, rel=0.04)
    assert forecast.variance.iloc[-100:].mean() == pytest.approx(plain_sample(1, 100_000).ret.var(), rel=0.15)
    assert scipy.stats.kstest(with_params(MODEL, TRUTH, fit.simulate(seed=1)).quantile_residuals, "norm").pvalue > 0.01


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("from_manual", slow_if(bool, [False, True]))
@pytest.mark.parametrize("name", sampled(MSGARCH, 7))
def test_msgarchs_estimates_give_its_likelihood_and_volatility(name, from_manual):
    ours = {"alpha0": "omega", "alpha1": "alpha", "alpha2": "leverage", "beta": "beta"}
    for theirs in (MSGARCH[name]["default"], MSGARCH[name]["best"]):
        given = theirs["params"]
        params = {f"{ours[key[:-2]]}[{int(key[-1]) - 1}]": value for key, value in given.items() if key[:-2] in ours}
        params |= {"p[0->0]": given["P_1_1"], "p[1->1]": 1 - given["P_2_1"]}
        params |= {"df": given["nu_1"]} if "nu_1" in given else {}
        fit = with_params(model_of(name, from_manual), params, returns_of(MSGARCH[name]))
        assert fit.decoded.terms.sum() == pytest.approx(theirs["loglik"], abs=1e-6)
        assert fit.forecast(1).variance.item() ** 0.5 == pytest.approx(theirs["next_day"]["sd"], rel=1e-7)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxswitch.errors.FitWarning")
@pytest.mark.parametrize("from_manual", slow_if(bool, [False, True], bool))
@pytest.mark.parametrize("name", MSGARCH)
def test_the_default_fit_reaches_the_best_of_msgarchs_starts(name, from_manual):
    assert model_of(name, from_manual).fit(returns_of(MSGARCH[name])).loglike > MSGARCH[name]["best"]["loglik"] - 1e-3


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_a_fit_is_the_plain_filters_optimum_with_its_standard_errors(tmp_path):
    data = plain_sample(3)
    fit = MODEL.fit(data, starts=16)
    names, point, steps = fit.params.index, fit.params.to_numpy(), 1e-3 * np.diag(fit.se)

    def loglik(point):
        return plain_filter(dict(zip(names, point)), data.ret)[0]

    assert loglik(point) == pytest.approx(fit.loglike, abs=1e-8)
    assert max(abs(loglik(point + step) - loglik(point - step)) for step in steps) < 1e-5
    differences = [
        [loglik(point + a + b) - loglik(point + a - b) - loglik(point - a + b) + loglik(point - a - b) for b in steps]
        for a in steps
    ]
    assert np.sqrt(np.diag(np.linalg.inv(-np.array(differences) / 4e-6))) == pytest.approx(1, abs=0.02)

    fit.save(tmp_path / "fit.json")
    assert js.load(tmp_path / "fit.json").params.equals(fit.params)
    with jax.enable_x64(True):
        assert fit.core.loglik(fit.sample) == pytest.approx(fit.loglike)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_one_regime_is_fitted_from_several_starts():
    """After an early crash the better optimum starts the recursion from a large variance, far from least squares."""
    data = plain_sample(4)
    data.iloc[8] = -25.0
    fit = MODEL.without_switching().fit(data)

    def loss(point):
        alpha, beta = scipy.special.softmax([*point[1:], 0])[:2]
        values = {"omega": np.exp(point[0]), "alpha": alpha, "beta": beta}
        params = {f"{name}[{j}]": value for name, value in values.items() for j in (0, 1)}
        return -plain_filter(params | {"p[0->0]": 0.5, "p[1->1]": 0.5}, data.ret)[0]

    starts = [[0, 0, 0], [-2, 0, 3], [-1, 5, 7], [0, 4, 2]]
    assert fit.loglike > -min(scipy.optimize.minimize(loss, start, method="L-BFGS-B").fun for start in starts) - 1e-3


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.filterwarnings("ignore::jaxswitch.errors.FitWarning")
def test_returns_of_exactly_zero_do_not_get_a_regime_without_variance():
    data = plain_sample(3)
    data.iloc[::20] = 0.0
    assert MODEL.fit(data, starts=64).decoded.terms.max() < 3


@pytest.mark.usefixtures("unoptimised")
def test_with_two_means_the_news_is_the_expected_squared_error():
    data, means = plain_sample(0), np.array([0.3, -1.0])
    omega, alpha, beta, matrix = unpacked(TRUTH)
    variance, filtered, loglik = omega / (1 - alpha - beta), np.linalg.matrix_power(matrix, 2**20)[0], 0.0
    for t, y in enumerate(data.ret):
        joint = filtered @ matrix * (scipy.stats.norm.pdf(y, means, variance**0.5) if t else 1)
        filtered, loglik = joint / joint.sum(), loglik + np.log(joint.sum())
        variance = omega + alpha * (filtered @ (y - means) ** 2) + beta * variance
    params = TRUTH | {"Intercept[0]": 0.3, "Intercept[1]": -1.0}
    fit = with_params(dataclasses.replace(MODEL, formula="ret ~ 1"), params, data)
    assert fit.decoded.terms.sum() == pytest.approx(loglik, abs=1e-9)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_one_regime_agrees_with_arch():
    fit = js.Model("dlip ~ 1", variance="gjr", family="t").fit(dataset("filardo"))
    assert fit.loglike == pytest.approx(ARCH["loglik"], abs=1e-5)
    assert fit.params.to_dict() == pytest.approx(ARCH["params"], rel=2e-3)
    assert (abs(fit.params - pd.Series(ARCH["default_params"])) < 0.05 * fit.se).all()
    assert fit.forecast(5).variance.tolist() == pytest.approx(ARCH["variances"], rel=0.03)


@pytest.mark.parametrize("common", [None, "variance", "omega", ["alpha", "leverage"], ["beta", "omega"]])
def test_any_parameters_may_be_common(common, x64):
    """The names round-trip, and a model with fewer of them switching embeds in the full one."""
    full = js.Model("ret ~ 1", js.Markov(), variance="gjr", family="t", switching=["all", "df"])
    model, data = dataclasses.replace(full, common=common, switching="all"), plain_sample(0, 60)
    params = {"Intercept": 0, "df": 7, "p[0->0]": 0.9, "p[1->1]": 0.8}
    for name, value in {"omega": 0.1, "alpha": 0.08, "leverage": -0.04, "beta": 0.6}.items():
        params |= {name: value} if name in model.common_parameters else {f"{name}[0]": value, f"{name}[1]": 1.3 * value}
    fit, wide = with_params(model, params, data), with_params(full, params, data)
    assert fit.nparams == wide.nparams - 1 - len(model.common_parameters)
    assert fit.params[list(params)[1:]].tolist() == pytest.approx(list(params.values())[1:])
    embedded = wide.core.family.with_arrays_of(fit.core.family)
    assert jax.tree.all(jax.tree.map(np.allclose, embedded, wide.core.family))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"variance": "garch", "family": "poisson"}, "normal, t or skewed t"),
        ({"variance": "garch", "error_ar": 1}, "GARCH family does not take error_ar"),
        ({"variance": "garch", "common": "variance"}, "Nothing switches"),
        ({"variance": "garch", "common": "leverage"}, "common must be"),
        ({"variance": "gjr", "common": "leverage"}, "only together with alpha"),
        ({"variance": "switching", "common": "alpha"}, "common lists"),
        ({"variance": "garch", "switching": ["df"]}, "not among the model's terms"),
    ],
)
def test_options_that_do_not_fit_together_are_refused(options, message):
    with pytest.raises(js.InputError, match=message):
        js.Model("ret ~ 0", js.Markov(), **options)


def test_prices_and_halts_are_refused_before_any_fitting():
    data = plain_sample(0)
    prices, halted = (
        100 * np.exp(data.cumsum() / 100),
        data.assign(ret=data.ret.mask(data.index.isin(range(50, 62)), 0)),
    )
    for bad, message in ((prices, "looks like a price"), (halted, "0 in 12 rows in succession, from row 50 to row 61")):
        with pytest.raises(js.InputError, match=message):
            MODEL.fit(bad)
        with pytest.raises(js.InputError, match=message):
            js.compare("ret ~ 0", bad, variance="garch")
        with pytest.raises(js.InputError, match="sample 1"):
            MODEL.fit_many([data, bad])


def test_a_class_of_the_main_script_is_refused_on_dask():
    family = type("Local", (Garch,), {"__module__": "__main__"})()
    design = js.DGP(js.Model("y ~ 0", family=family), {"omega": 0.1, "alpha": 0.1, "beta": 0.8})
    with pytest.raises(js.InputError, match="Local must be defined in a module"):
        js.study(design, {"fit": js.Model("y ~ 1")}, client=object())
