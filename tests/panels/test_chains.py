import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import jaxswitch as js
from tests.panels.support import chains, forward

DATA = chains()
MARKOV = js.Model("y ~ x", js.Markov(), switching="Intercept")


def densities_of(fit, data):
    means = fit.params[["Intercept[0]", "Intercept[1]"]].to_numpy() + fit.params["x"] * data[["x"]].to_numpy()
    return pd.DataFrame(scipy.stats.norm.pdf(data[["y"]], means, fit.params["sigma2"] ** 0.5), data.index)


def chain_of(fit):
    matrix = fit.transition_matrix.to_numpy()
    return matrix, np.linalg.matrix_power(matrix, 1000)[0]


def test_each_units_chain_starts_afresh_and_steps_over_its_gaps():
    data = DATA.assign(y=DATA.y.mask(DATA.index % 17 == 3))
    fit = MARKOV.fit(data.dropna().sample(frac=1, random_state=0), by="firm")
    passes = [
        forward(own.to_numpy(), *chain_of(fit)) for _, own in densities_of(fit, data).fillna(1).groupby(data.firm)
    ]
    assert fit.loglike == pytest.approx(sum(loglik for loglik, _ in passes))
    assert_allclose(fit.filtered, np.concatenate([filtered for _, filtered in passes])[data.y.notna()], atol=1e-9)
    assert (
        fit.filtered.index.names == ["firm", "date"] and np.mean(fit.most_likely.to_numpy() == data.dropna().true) > 0.9
    )


def test_a_shared_chain_pools_the_units_evidence_and_forecasts_from_it():
    data = chains(shared=True)
    fit = js.Model("y ~ x", js.Markov(), switching="Intercept", chain="shared").fit(data, by="firm")
    loglik, filtered = forward(densities_of(fit, data).groupby(data.year).prod().to_numpy(), *chain_of(fit))
    assert fit.loglike == pytest.approx(loglik)
    assert_allclose(fit.filtered.loc[0], filtered, atol=1e-9)
    assert "clustered by period" in fit.summary()
    future = pd.DataFrame({"firm": range(30), "x": 0.0})
    for firm in (0, 3):
        assert_allclose(
            fit.forecast(1, future)[firm].probabilities, [filtered[-1 - firm] @ chain_of(fit)[0]], atol=1e-9
        )
    assert (fit.simulate().regime.groupby("date").nunique() == 1).all()


# depmixS4 1.5.1 with `ntimes` gives both values, and hmmlearn 0.3.3 with `lengths` the first.
@pytest.mark.slow
@pytest.mark.parametrize(("formula", "loglike"), [("y ~ 1", -1241.416049), ("y ~ x", -1180.477345)])
def test_pooled_chains_equal_hmmlearns_and_depmixs4s(formula, loglike):
    fit = js.Model(formula, js.Markov(initial="estimated"), variance="switching").fit(DATA, by="firm")
    assert fit.loglike == pytest.approx(loglike, abs=1e-4)


COUNTS = DATA.assign(y=np.random.default_rng(0).poisson(np.exp(0.3 * DATA.x + 2 * DATA.true)))
KINDS = {
    "markov(z), lags": js.Model("y ~ lag(y, 1)", js.Markov(z="z"), variance="switching"),
    "error_ar": js.Model("y ~ 1", js.Markov(), error_ar=1),
    "duration": js.Model("y ~ 1", js.Markov(duration=3)),
    "endogenous": js.Model("y ~ 1", js.Markov(endogenous=True)),
    "independent": js.Model("y ~ x", js.Independent()),
    "threshold, lags": js.Model("diff(y) ~ lag(y, 1)", js.Threshold(z="lag(y, 1)")),
    "smooth": js.Model("y ~ x", js.Smooth(z="I(true + 0.3 * z)")),
    "garch": js.Model("y ~ 1", js.Markov(), variance="garch", common="variance"),
    "two responses": js.Model("y + x ~ 1", js.Markov()),
    "poisson": js.Model("y ~ x", js.Markov(), family="poisson"),
    "t": js.Model("y ~ x", js.Markov(), family="t"),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxswitch.FitWarning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.one_in(4)
def test_a_panel_of_copies_has_the_fit_and_the_forecasts_of_one_series(kind):
    one = (COUNTS if kind == "poisson" else DATA).iloc[:150].drop(columns="firm").assign(year=1800 + np.arange(150))
    model, copies = KINDS[kind], pd.concat([one.assign(firm=name) for name in "abc"])
    series, fit = model.fit(one), model.fit(copies, by="firm")
    assert fit.loglike == pytest.approx(3 * series.loglike, abs=0.01)
    assert_allclose(fit.smoothed.loc["b"], series.smoothed, atol=0.01)
    assert "3 units" in fit.summary() and len(fit.simulate()) == fit.nobs
    future = {"x": [0.5], "z": [0.5], "true": [1]} if kind != "two responses" else None
    long = future and pd.concat([pd.DataFrame(future).assign(firm=name) for name in "abc"])
    assert_allclose(fit.forecast(1, long)["c"].mean, series.forecast(1, future).mean, rtol=0.01, atol=0.01)


@pytest.mark.slow
def test_the_test_of_one_regime_against_two():
    test = js.lr_test(MARKOV.without_switching(), MARKOV, DATA, by="firm", reps=19, early_stop=False)
    assert test.pvalue == 0.05 and test.failed == 0 and test.statistic > 2 * test.simulated.max()


@pytest.mark.slow
def test_choose_ranks_the_models_of_a_panel():
    assert js.choose(MARKOV, DATA, by="firm", k=[1, 2]).best.model.k == 2


def test_a_chain_cannot_step_over_a_missing_z():
    with pytest.raises(js.InputError, match="z is missing at 2004 of firm 0"):
        js.Model("y ~ 1", js.Markov(z="z")).fit(DATA.drop(4), by="firm")
