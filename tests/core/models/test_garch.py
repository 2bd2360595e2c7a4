"""The manual's switching GARCH, which is written outside the package, against MSGARCH and a plain filter."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.special
import scipy.stats

import jaxswitch as js
from tests.support import dataset, manuals_families, reference, sampled, with_params

Garch, StudentGjr = manuals_families()
MSGARCH = reference("msgarch")["cases"]
MODEL = js.Model("ret ~ 0", js.Markov(), variance="switching", family=Garch())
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


def model_of(name):
    return js.Model("ret ~ 0", js.Markov(), variance="switching", family=StudentGjr() if "gjr" in name else Garch())


@pytest.mark.usefixtures("unoptimised")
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
@pytest.mark.parametrize("name", sampled(MSGARCH, 7))
def test_msgarchs_estimates_give_its_likelihood_and_volatility(name):
    ours = {"alpha0": "omega", "alpha1": "alpha", "alpha2": "leverage", "beta": "beta"}
    for theirs in (MSGARCH[name]["default"], MSGARCH[name]["best"]):
        given = theirs["params"]
        params = {f"{ours[key[:-2]]}[{int(key[-1]) - 1}]": value for key, value in given.items() if key[:-2] in ours}
        params |= {"p[0->0]": given["P_1_1"], "p[1->1]": 1 - given["P_2_1"]}
        params |= {"df": given["nu_1"]} if "nu_1" in given else {}
        fit = with_params(model_of(name), params, returns_of(MSGARCH[name]))
        assert fit.decoded.terms.sum() == pytest.approx(theirs["loglik"], abs=1e-6)
        assert fit.forecast(1).variance.item() ** 0.5 == pytest.approx(theirs["next_day"]["sd"], rel=1e-7)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxswitch.errors.FitWarning")
@pytest.mark.parametrize("name", MSGARCH)
def test_the_default_fit_reaches_the_best_of_msgarchs_starts(name):
    assert model_of(name).fit(returns_of(MSGARCH[name])).loglike > MSGARCH[name]["best"]["loglik"] - 1e-3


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
    assert js.load(tmp_path / "fit.json", family=Garch()).params.equals(fit.params)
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


def test_a_class_of_the_main_script_is_refused_on_dask():
    family = type("Local", (Garch,), {"__module__": "__main__"})()
    design = js.DGP(js.Model("y ~ 0", family=family), {"omega": 0.1, "alpha": 0.1, "beta": 0.8})
    with pytest.raises(js.InputError, match="Local must be defined in a module"):
        js.study(design, {"fit": js.Model("y ~ 1")}, client=object())
