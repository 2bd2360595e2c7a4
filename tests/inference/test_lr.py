import dataclasses
import itertools

import numpy as np
import pytest
import scipy.stats

import jaxswitch as js
from jaxswitch.core.inference.replicate import replicate
from jaxswitch.core.inference.sequential import EarlyStop
from jaxswitch.core.runtime.batching import Schedule
from tests.support import CONTAINS, dataset, reference, switching_data

MODELS = {
    "none": js.Model("y ~ x"),
    "independent": js.Model("y ~ x", js.Independent()),
    "markov": js.Model("y ~ x", js.Markov()),
    "threshold": js.Model("y ~ x", js.Threshold(z="z")),
    "independent(z)": js.Model("y ~ x", js.Independent(z="z")),
    "markov(z)": js.Model("y ~ x", js.Markov(z="z")),
}
NESTED = [(null, larger) for larger in MODELS for null in CONTAINS[larger]]
REGULAR = {("independent", "markov"): 1, ("independent", "independent(z)"): 1, ("independent", "markov(z)"): 3}
REGULAR |= {("markov", "markov(z)"): 2, ("independent(z)", "markov(z)"): 2}


@pytest.mark.slow
@pytest.mark.parametrize(("null", "alternative"), NESTED)
@pytest.mark.one_in(3)
def test_every_nested_pair_rejects_a_false_null(null, alternative):
    data = switching_data(alternative, 11, gap=4.0)
    test = js.lr_test(MODELS[null], MODELS[alternative], data, reps=19)
    gain = MODELS[alternative].fit(data).loglike - MODELS[null].fit(data).loglike
    assert test.statistic == pytest.approx(2 * gain, abs=2e-3)
    assert (test.pvalue, test.reps, test.failed) == (0.05, 19, 0)
    assert test.df == REGULAR.get((null, alternative))


def test_pairs_that_are_not_nested_are_refused():
    data = switching_data("none", 0)
    for null, alternative in set(itertools.product(MODELS, repeat=2)) - set(NESTED):
        with pytest.raises(js.InputError, match=r"same model|wrong way round|not nested"):
            js.lr_test(MODELS[null], MODELS[alternative], data)


def test_simulated_statistics_at_a_known_threshold_are_f_distributed():
    data = switching_data("none", 1)
    test = js.lr_test(MODELS["none"], js.Model("y ~ x", js.Threshold(z="z", at=0.0)), data, draws="gaussian")
    exact = scipy.stats.f(2, 146)
    assert scipy.stats.kstest(np.expm1(test.simulated / 150) * 73, exact.cdf).pvalue > 0.01
    assert test.pvalue == pytest.approx(exact.sf(np.expm1(test.statistic / 150) * 73), abs=3 * test.mc_error)
    assert test.df == 2


def test_simulated_distribution_of_a_regular_pair_is_near_chi_squared():
    test = js.lr_test(MODELS["independent"], MODELS["markov"], switching_data("independent", 2), reps=499)
    assert scipy.stats.kstest(test.simulated, scipy.stats.chi2(1).cdf).statistic < 0.07
    assert test.pvalue == pytest.approx(test.chi2_pvalue, abs=0.07)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_threshold_limit_has_an_atom_at_zero_and_no_chi_squared():
    """An independent program finds P(LR = 0) = 0.71 where the noise is half the gap."""
    data = switching_data("none", 3, 400).assign(y=lambda d: d.y - 0.5 * d.x + 2 * (d.z > 0))
    null, alternative = js.Threshold(z="z", at=0.0), js.Independent(z="z", link="probit", at=0.0)
    test = js.lr_test(js.Model("y ~ 1", null), js.Model("y ~ 1", alternative), data, reps=499)
    assert np.mean(test.simulated < 1e-3) == pytest.approx(0.71, abs=0.1)
    assert test.chi2_pvalue is None


def test_statistic_equals_tsdyns():
    case = reference("setar_test_lynx")
    formula = "log10_lynx ~ lags(log10_lynx, 2)"
    alternative = js.Model(formula, js.Threshold(z="lag(log10_lynx, 2)", trim=0.1))
    test = js.lr_test(js.Model(formula), alternative, dataset(case["dataset"]), reps=0)
    assert 112 * np.expm1(test.statistic / 112) == pytest.approx(case["best"]["F"]["1vs2"], rel=1e-8)
    assert np.isnan(test.pvalue)


def test_a_seed_fixes_the_draws_and_more_draws_extend_them():
    pair, data = (MODELS["none"], MODELS["threshold"]), switching_data("none", 4)
    few, more, other = (js.lr_test(*pair, data, reps=reps, seed=seed) for reps, seed in ((70, 1), (140, 1), (70, 2)))
    np.testing.assert_allclose(few.simulated, more.simulated[:70])
    assert not np.isin(other.simulated, more.simulated).any()


def test_explosive_draws_count_as_exceeding():
    y = np.random.default_rng(0).normal(size=150)
    y[-12:] = 2.0 ** np.arange(12)
    null, alternative = js.Model("y ~ lag(y, 1)"), js.Model("y ~ lag(y, 1)", js.Threshold(z="lag(y, 1)"))
    test = js.lr_test(null, alternative, {"y": y}, reps=19, draws="resampled")
    assert (test.failed, test.pvalue) == (19, 1.0)
    assert "19 of 19 draws failed" in test.summary()


@pytest.mark.parametrize("rule", [EarlyStop(0.05, 0.05), EarlyStop(0.02, 0.05), EarlyStop(0.05, 0.1, 99)])
def test_stopping_early_keeps_the_p_value_exact_and_nearly_every_decision(rule):
    values = np.random.default_rng(0).normal(size=(10_000, 1000))
    schedule = Schedule.on_cpu(2**18)
    full, stopped = (
        replicate(values[None, :, 0], lambda job: values[None, job.samples, job.draws + 1], schedule, 999, own)[0]
        for own in (None, rule)
    )
    assert np.mean((stopped.pvalue <= 0.05) != (full.pvalue <= 0.05)) < 0.003
    assert stopped.made.mean() < 200
    attained = np.unique(stopped.pvalue)
    assert np.abs(np.searchsorted(np.sort(stopped.pvalue), attained, "right") / 10_000 - attained).max() < 0.015
    assert np.mean(stopped.pvalue <= 0.05) == pytest.approx(0.05, abs=0.006)


def test_a_clear_test_stops_early_and_its_statistic_is_that_of_the_best_fits():
    data, pair = switching_data("markov", 3), (MODELS["independent"], MODELS["markov"])
    early, full = js.lr_test(*pair, data), js.lr_test(*pair, data, reps=199, early_stop=False, seed=1)
    assert (early.reps, early.pvalue, full.reps, full.pvalue) == (99, 0.01, 199, 0.005)
    assert (
        early.statistic == full.statistic == pytest.approx(2 * (pair[1].fit(data).loglike - pair[0].fit(data).loglike))
    )


@pytest.mark.parametrize("kind", ["threshold", "independent", "markov"])
@pytest.mark.slow
@pytest.mark.one_in(3)
def test_a_third_regime_is_found(kind):
    data = switching_data(kind, 5, gap=5.0)
    data["y"] += 5 * data.regime * (data.z > 0.8 if kind == "threshold" else switching_data(kind, 6).regime)
    two = MODELS[kind]
    three = dataclasses.replace(two, mechanism=dataclasses.replace(two.mechanism, k=3))
    test = js.lr_test(two, three, data, reps=19)
    assert test.statistic == pytest.approx(2 * (three.fit(data).loglike - two.fit(data).loglike), abs=2e-3)
    assert (test.pvalue, test.df) == (0.05, None)


@pytest.mark.slow
def test_a_batch_gives_each_sample_its_own_statistic_and_draws():
    frames = [switching_data("independent", seed, length) for seed, length in enumerate([150, 146, 149])]
    pair = MODELS["independent"], MODELS["markov"]
    batch, alone = js.lr_test(*pair, frames, reps=39), [js.lr_test(*pair, frame, reps=39) for frame in frames]
    np.testing.assert_allclose(batch.statistic, [test.statistic for test in alone], atol=1e-5)
    np.testing.assert_allclose(batch.simulated[0], alone[0].simulated, atol=1e-5)
    assert not np.allclose(batch.simulated[1], alone[1].simulated)
    assert batch.to_frame().reps.tolist() == [39] * 3
    assert "at or below 0.05" in batch.summary()


@pytest.mark.parametrize(
    ("null", "message"),
    [
        (js.Model("z ~ x"), "not on one sample.*cox_test"),
        (js.Model("y ~ z", js.Markov()), "not nested.*cox_test"),
        (js.Model("y ~ x", js.Markov(), family="t"), "wrong way round"),
        (MODELS["threshold"], "not nested.*cox_test or embedding_test"),
    ],
)
def test_refusals_name_the_test_to_use(null, message):
    with pytest.raises(js.InputError, match=message):
        js.lr_test(null, MODELS["markov"], switching_data("none", 0))
