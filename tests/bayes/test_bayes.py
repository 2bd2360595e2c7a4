import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxswitch as js
from experiments.audits.bayes import CASES, recovered, spline_basis, spline_trial, threshold_trial, uniformity
from jaxswitch.core.bayes.diagnostics import effective_size, rhat
from tests.support import dataset, slow_if

RNG = np.random.default_rng(1)
SMALL = pd.DataFrame(RNG.normal(size=(26, 4)), columns=["y", "x", "w", "z"]).assign(z=lambda d: d.z.round(0))
SMALL["y"] += 1.5 * (SMALL.w > 0) * SMALL.x
LONG = {"draws": 10_000, "thin": 20}


def evidence(y, x, prior):
    """The log marginal likelihood as a multivariate t density, which shares no algebra with the package's."""
    shape = prior.scale * (np.eye(len(y)) + x @ x.T / prior.precision)
    return stats.multivariate_t(np.zeros(len(y)), shape, df=1).logpdf(y)


def enumerated(prior, common, likelihood):
    """The probability of every model of y ~ x + lags(y, 2), by regimes, z, orders and predictors."""
    rows = SMALL.assign(one=SMALL.y.shift(1), two=SMALL.y.shift(2)).dropna()
    y, x = stats.zscore(rows.y.to_numpy()), np.column_stack([np.ones(24), stats.zscore(rows[["x", "one", "two"]])])
    odds, weights = stats.poisson.pmf(range(3), 2) / stats.poisson.cdf(2, 2), {}
    for k in (1, 2, 3):
        splits = {"": [np.zeros(24, int)]}
        if k > 1:
            splits = {
                z: [np.searchsorted(c, rows[z]) for c in itertools.combinations(np.unique(rows[z]), k - 1)]
                for z in "wz"
            }
            splits = {
                z: kept
                for z, assignments in splits.items()
                if (kept := [s for s in assignments if np.bincount(s, minlength=k).min() >= 7])
            }
        for z, assignments in splits.items():
            for regimes, terms in itertools.product(assignments, itertools.product(np.ndindex(3, 2), repeat=k)):
                columns = [
                    x * [1, used, order > 0, order > 1] * (regimes == j)[:, None]
                    for j, (order, used) in enumerate(terms)
                ]
                parts = (
                    [(y, np.hstack(columns))]
                    if common
                    else [(y[regimes == j], c[regimes == j]) for j, c in enumerate(columns)]
                )
                weight = math.prod(odds[order] / 2 for order, _ in terms) / len(assignments) / len(splits)
                key = (k, z, tuple(order for order, _ in terms), tuple(("x",) if used else () for _, used in terms))
                weights[key] = weights.get(key, 0) + weight * math.exp(
                    likelihood and sum(evidence(*p, prior) for p in parts)
                )
    return pd.Series(list(weights.values()), pd.Index(list(weights), tupleize_cols=False)) / sum(weights.values())


@pytest.mark.parametrize(
    ("variance", "likelihood"),
    slow_if(lambda variance, _: variance == "common", [("switching", True), ("switching", False), ("common", True)]),
)
def test_threshold_probabilities_equal_enumeration(variance, likelihood):
    model = js.BayesThreshold(
        "y ~ x + lags(y, 2)", ["w", "z"], trim=0.29, variance=variance, likelihood=likelihood, **LONG
    )
    result = model.fit(SMALL)
    exact = enumerated(result.space.prior, variance == "common", likelihood)
    drawn = {tuple(row[:4]): row[4] for row in result.models.itertuples(index=False)}
    gaps = np.array([drawn.get(key, 0) - p for key, p in exact.items()]) / np.sqrt(exact.to_numpy() / 40_000 + 1e-8)
    assert set(drawn) <= set(exact.index)
    assert np.abs(gaps).max() < 5.5 and gaps.std() < 1.4
    assert result.regimes.to_numpy() == pytest.approx(exact.groupby(lambda key: key[0]).sum().to_numpy(), abs=0.015)


@pytest.mark.parametrize("likelihood", [True, False])
def test_spline_probabilities_equal_enumeration(likelihood):
    result = js.BayesSplines(
        "y ~ x + w", bases=2, knots=2, trim=0.2, prior_shape=None, likelihood=likelihood, **LONG
    ).fit(SMALL)
    x, y = stats.zscore(SMALL[["x", "w"]].to_numpy()).T, stats.zscore(SMALL.y.to_numpy())
    factors = [(i, kind, knot) for i in range(2) for kind in (-1, 0, 1) for knot in np.quantile(x[i], [0.35, 0.65])]
    bases = [([f], 0.7 / 12) for f in factors] + [([f, g], 0.3 / 72) for f in factors[:6] for g in factors[6:]]
    contrasts = np.linalg.svd(np.ones((1, 26)))[2][1:]  # what a flat prior on the mean leaves of the data
    bases = [
        (contrasts @ stats.zscore(column), ":".join("xw"[f[0]] for f in basis), weight)
        for basis, weight in bases
        if ((column := spline_basis(x, basis)) != 0).mean() >= 0.2
    ]
    sizes, terms = np.zeros(3), dict.fromkeys(["x", "w", "x:w"], 0)
    for chosen in itertools.chain(*(itertools.product(bases, repeat=size) for size in range(3))):
        columns = np.reshape([basis[0] for basis in chosen], (-1, 25)).T
        weight = stats.poisson.pmf(len(chosen), 2) * math.prod(basis[2] for basis in chosen)
        weight *= math.exp(likelihood and evidence(contrasts @ y, columns, result.space.prior))
        sizes[len(chosen)] += weight
        terms |= {name: terms[name] + weight for _, name, _ in chosen}
    assert result.sizes.to_numpy() == pytest.approx(sizes / sizes.sum(), abs=0.015)
    assert result.terms.to_dict() == pytest.approx({name: p / sizes.sum() for name, p in terms.items()}, abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("trial", [threshold_trial, spline_trial])
@pytest.mark.exhaustive
def test_ranks_of_the_truth_are_uniform(trial):
    assert min(uniformity(trial, 150).values()) > 0.002


@pytest.mark.parametrize("name", CASES)
def test_the_true_model_is_the_mode(name):
    assert min(recovered(name, 3).values()) > 0.6


@pytest.mark.filterwarnings("ignore::jaxswitch.errors.FitWarning")
def test_units_change_nothing_and_a_seed_fixes_all():
    model = js.BayesThreshold("y ~ x + lags(y, 2)", ["w", "z"], draws=500, thin=10)
    first, second, moved = (model.fit(data) for data in (SMALL, SMALL, SMALL * [1e6, 1e-6, 50, 1] + 100 * np.eye(4)[0]))
    assert first.models.equals(second.models) and first.models.equals(moved.models)
    assert moved.draws["b.x"] == pytest.approx(1e12 * first.draws["b.x"], nan_ok=True, rel=1e-5)
    assert not first.models.equals(model.fit(SMALL, seed=1).models)


@pytest.fixture(scope="module")
def tropics():
    """Simulated: rain rises with the sea's temperature only above 29 °C."""
    rng = np.random.default_rng(0)
    sst = rng.uniform(26, 31, 300)
    return pd.DataFrame(
        {
            "rain": 50 + 60 * np.maximum(sst - 29, 0) + 10 * rng.normal(size=300),
            "sst": sst,
            "wind": rng.normal(size=300),
        }
    )


def test_both_models_find_a_simulated_switch_at_29_degrees(tropics):
    sharp, bent = (kind("rain ~ sst + wind").fit(tropics) for kind in (js.BayesThreshold, js.BayesSplines))
    assert tuple(sharp.models.iloc[0, :4]) == (2, "sst", (0, 0), ((), ("sst",)))
    assert sharp.thresholds().lower[0] < 29 < sharp.thresholds().upper[0]
    assert bent.knots()["median"]["sst"] == pytest.approx(29, abs=0.1)
    effect = bent.effect("sst")
    assert effect["mean"].to_numpy() == pytest.approx(50 + 60 * np.maximum(effect.index - 29, 0), abs=4)
    for result in (sharp, bent):
        assert result.converged and result.inclusion["wind"] < 0.3
        forecast = result.forecast(2, {"sst": [27, 30], "wind": [0, 0]})
        assert forecast.mean.to_numpy() == pytest.approx([50, 110], abs=3)
        assert forecast.variance.to_numpy() ** 0.5 == pytest.approx(10, rel=0.15)
        assert "R-hat" in result.summary() and result.plot().get_xlabel() == "sst"


def test_a_backtest_takes_a_bayesian_model(tropics):
    model = js.BayesThreshold("rain ~ sst + wind", draws=500, thin=20)
    table = js.backtest(model, tropics, origins=12, known=["sst", "wind"]).table.loc[1]
    assert table.rmse["Bayesian threshold"] < 0.7 * table.rmse["linear"]


@pytest.mark.slow
def test_rain_in_australia_switches_in_la_nina_years():
    formula, data = "rain ~ soi + lag(soi, 1) + lags(rain, 2)", dataset("australia_soi_rain.csv")
    sharp, bent = js.BayesThreshold(formula, "soi").fit(data), js.BayesSplines(formula).fit(data)
    assert sharp.regimes[1] < 0.01 and 4 < sharp.thresholds()["median"][0] < 7
    assert bent.inclusion["soi"] > 0.99 and bent.effect("soi")["mean"].is_monotonic_increasing


def test_chains_that_disagree_give_a_warning():
    with pytest.warns(js.errors.FitWarning, match="chains disagree about"):
        js.BayesThreshold("y ~ x + lags(y, 2)", ["w", "z"], chains=8, draws=20, thin=10).fit(SMALL)


def test_diagnostics_equal_theory():
    noise = RNG.normal(size=(4, 20_000))
    for t in range(1, noise.shape[1]):
        noise[:, t] += 0.6 * noise[:, t - 1]
    assert effective_size(noise) == pytest.approx(noise.size * 0.4 / 1.6, rel=0.08)
    assert rhat(noise) < 1.001 < 1.05 < min(rhat(noise + np.eye(4)[:, :1]), rhat(noise * (1 + 2 * np.eye(4)[:, :1])))


@pytest.mark.filterwarnings("ignore")
def test_arviz_opens_the_draws_and_agrees():
    arviz = pytest.importorskip("arviz")
    drawn = js.BayesThreshold("y ~ x + lags(y, 2)", ["w", "z"], draws=500, thin=10).fit(SMALL).draws
    opened = arviz.convert_to_dataset(drawn)
    assert (opened.sizes["chain"], opened.sizes["draw"]) == (4, 500)
    assert float(arviz.rhat(opened)["log_evidence"]) == pytest.approx(rhat(drawn["log_evidence"]))
    assert float(arviz.ess(opened)["regimes"]) == pytest.approx(effective_size(drawn["regimes"]), rel=0.03)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: js.BayesThreshold("y ~ 1"), "Nothing can set the regime"),
        (lambda: js.BayesThreshold("y + x ~ w"), "one response"),
        (lambda: js.BayesThreshold("y ~ x", thin=25), "multiple of 10"),
        (lambda: js.BayesThreshold("y ~ x", draws=10**7), "draws"),
        (lambda: js.BayesSplines("y ~ 1"), "at least one variable"),
        (lambda: js.BayesThreshold("y ~ x", "I(w > 1)", trim=0.49, k=2).fit(SMALL), "No threshold"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(js.InputError, match=message):
        make()
