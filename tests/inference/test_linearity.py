"""Tests for switching, against other programs, published values and plain NumPy."""

import itertools

import numpy as np
import pytest
import scipy.stats

import jaxswitch as js
from jaxswitch.core.inference import splits
from jaxswitch.inference.autocorrelation import sieve_for
from tests.support import dataset, reference, slow_if, switching_data

THRESHOLD = js.Model("y ~ x", js.Threshold(z="z"))
DATA = switching_data("threshold", 1, gap=0.7)
Y, X, Z = DATA.y.to_numpy(), np.column_stack([np.ones(150), DATA.x]), DATA.z.to_numpy()


def residuals(y, x):
    return y - x @ np.linalg.lstsq(x, y)[0]


def f_statistic(y, base, added):
    restricted, full = ((residuals(y, x) ** 2).sum() for x in (base, np.column_stack([base, added])))
    rank = np.linalg.matrix_rank(np.column_stack([base, added]))
    return (restricted / full - 1) * (len(y) - rank) / (rank - base.shape[1])


@pytest.mark.parametrize("robust", [False, True])
def test_hansens_gnp(robust, monkeypatch):
    case = reference("threshold_test_hansen_gnp")
    lags = [f"lag(growth, {lag})" for lag in case["spec"]["lags"]]
    model, data = (
        js.Model(f"growth ~ {' + '.join(lags)}", js.Threshold(z=lags, trim=0.14)),
        dataset(case["dataset"])[:-1],
    )
    monkeypatch.setattr(splits, "rank_grid", lambda *_: np.arange(26, 146)[None])  # the published grid is lopsided
    for over, expected in case["tests"]["robust" if robust else "homoskedastic"].items():
        test = js.hansen_test(model, data, over=over, robust=robust, draws="gaussian", fixed_covariance=True, reps=4999)
        assert test.statistic == pytest.approx(expected["statistic"], rel=1e-8)
        assert test.pvalue == pytest.approx(expected["p"], abs=0.025)


@pytest.mark.parametrize(("form", "k"), [("lm", 2), ("wald", 2), ("lm", 3), ("wald", 3)])
def test_robust_statistics_equal_brute_force_with_a_common_slope(form, k):
    y, x, z = Y[:48], X[:48], Z[:48].round(1)
    found = []
    for cuts in itertools.combinations(np.unique(z), k - 1):
        dummies = np.eye(k)[np.searchsorted(cuts, z)]
        if dummies.sum(0).min() >= 0.15 * 48:
            added = residuals(dummies[:, 1:], x)
            scores = added * residuals(y, x if form == "lm" else np.column_stack([x, added]))[:, None]
            found.append(y @ added @ np.linalg.solve(scores.T @ scores, added.T @ y))
    model = js.Model("y ~ x", js.Threshold(k, "z"), switching=["Intercept"])
    assert js.hansen_test(model, DATA[:48].assign(z=z), form=form, reps=0).statistic == pytest.approx(max(found))


@pytest.mark.parametrize("series", ["nile", "real_interest"])
def test_wald_in_time_equals_strucchange(series):
    case = reference(f"breaks_{series}")
    data, best = dataset(case["dataset"]), case["best"]
    model = js.Model(f"{case['spec']['y']} ~ 1", js.Threshold(z="time", trim=best["min_segment"] / len(data)))
    for over in ("sup", "ave"):
        test = js.hansen_test(model, data, over=over, form="wald", robust=False, reps=0)
        assert test.statistic * (1 - 2 / len(data)) == pytest.approx(best[f"{over}F"]["statistic"], rel=1e-8)


@pytest.mark.parametrize("series", slow_if(lambda series: series != "lynx", ["lynx", "sunspots", "iip"]))
def test_chans_statistic_equals_tsdyns(series):
    case = reference(f"setar_test_{series}")
    spec, y = case["spec"], case["spec"]["y"]
    for pair, expected in case["best"]["F"].items():
        mechanism = js.Threshold(int(pair[-1]), f"lag({y}, {spec['delay']})", trim=spec["trim"])
        model = js.Model(f"{y} ~ lags({y}, {spec['order']})", mechanism)
        test = js.chan_test(model, dataset(case["dataset"]), null_k=int(pair[0]), reps=0)
        assert test.statistic == pytest.approx(expected, rel=1e-8)


def test_dummy_f_has_the_f_distribution():
    test = js.f_test(js.Model("y ~ x", js.Threshold(z="z", at=0.0)), DATA, draws="gaussian")
    assert test.statistic == pytest.approx(f_statistic(Y, X, X * (Z > 0)[:, None]))
    assert (test.df, test.df2, test.chi2_pvalue) == (2, 146, None)
    assert scipy.stats.kstest(test.simulated, scipy.stats.f(2, 146).cdf).pvalue > 0.01


@pytest.mark.parametrize(("z", "df"), [("z", 6), ("x", 3)])
def test_taylor_expansion_drops_repeated_columns(z, df):
    added = np.column_stack([X * DATA[z].to_numpy()[:, None] ** power for power in (1, 2, 3)])
    test = js.lst_test(js.Model("y ~ x", js.Threshold(z=z)), DATA.assign(**{z: 1e6 + DATA[z]}), reps=0)
    assert (test.statistic, test.df) == (pytest.approx(f_statistic(Y, X, added)), df)


def test_tsays_statistic_equals_a_loop_of_regressions():
    y, x, errors = Y[Z.argsort()], X[Z.argsort()], []
    for t in range(17, 150):
        inverse = np.linalg.inv(x[:t].T @ x[:t])
        errors.append((y[t] - x[t] @ inverse @ x[:t].T @ y[:t]) / np.sqrt(1 + x[t] @ inverse @ x[t]))
    test = js.tsay_test(THRESHOLD, DATA, reps=0)
    assert test.statistic == pytest.approx(f_statistic(np.array(errors), x[17:, :0], x[17:]))
    assert (test.df, test.df2) == (2, 131)


@pytest.mark.slow
def test_chp_equals_its_table_iii():
    gnp = dataset("hamilton_gnp.csv")
    lagged = js.Model("growth ~ lags(growth, 4)", js.Markov(), switching="Intercept")
    for model in (lagged, js.Model("growth ~ 1", js.Markov(), error_ar=4)):
        assert js.chp_test(model, gnp, reps=0).statistic == pytest.approx(0.08, abs=0.005)
    # The published value rests on a cut-off that depends on the units of y; ours is in standard units.
    assert js.chp_test(lagged, gnp, over="exp", reps=0).statistic == pytest.approx(0.66, abs=0.015)
    both = js.Model(lagged.formula, js.Markov(), switching="Intercept", variance="switching")
    assert js.chp_test(both, gnp, reps=0).statistic == pytest.approx(1.93, abs=0.01)


def test_davies_bound_is_above_the_simulated_p_value():
    simulated = js.hansen_test(THRESHOLD, DATA, draws="gaussian", fixed_covariance=True, reps=9999)
    bound = js.davies_test(THRESHOLD, DATA)
    assert bound.statistic == pytest.approx(simulated.statistic)
    assert simulated.pvalue < bound.pvalue < 10 * simulated.pvalue


def test_davies_quick_form_for_markov():
    test = js.davies_test(js.Model("y ~ x", js.Markov()), switching_data("markov", 1, gap=1.5))
    half = test.statistic / 2
    assert test.pvalue == pytest.approx(scipy.stats.chi2(4).sf(2 * half) + 2 * half**2 * np.exp(-half))


@pytest.mark.parametrize("variance", ["common", "switching"])  # the sup-LM form and the LR form
@pytest.mark.slow
def test_davies_takes_a_ragged_batch_that_spans_size_classes(variance):
    frames = [switching_data("threshold", seed, length, gap=0.7) for seed, length in enumerate([150, 60])]
    model = js.Model("y ~ x", js.Threshold(z="z"), variance=variance)
    alone = [js.davies_test(model, frame).pvalue for frame in frames]
    assert js.davies_test(model, frames).pvalue == pytest.approx(alone)


def test_davies_lr_form_estimates_the_sieve_once(monkeypatch):
    calls = []

    def with_progress(*arguments):
        calls.append(arguments)
        return sieve_for(*arguments)

    for module in ("hansen", "tester"):
        monkeypatch.setattr(f"jaxswitch.inference.{module}.sieve_for", with_progress)
    test = js.davies_test(js.Model("y ~ x", js.Threshold(z="time"), variance="switching"), DATA)
    assert len(calls) == 1
    assert "given the errors' autoregression" in test.method


@pytest.mark.parametrize("test", [js.hansen_test, js.chan_test, js.tsay_test, js.lst_test])
@pytest.mark.slow
def test_each_rejects_a_threshold_and_takes_a_ragged_batch(test):
    frames = [switching_data("threshold", seed, length) for seed, length in enumerate([150, 146])]
    model = js.Model("y ~ lag(y, 1)", js.Threshold(z=["z", "lag(y, 1)"]))
    batch = test(model, frames, reps=19)
    assert batch.pvalue.tolist() == [0.05, 0.05]
    assert batch.statistic[1] == pytest.approx(test(model, frames[1], reps=0).statistic)


@pytest.mark.parametrize(
    ("test", "model", "message"),
    [
        (js.hansen_test, js.Model("y ~ x"), "takes the switching model"),
        (js.hansen_test, js.Model("y ~ x", js.Markov()), "chp_test"),
        (js.hansen_test, js.Model("y ~ x", js.Threshold(z="z", at=9.0)), "too few values"),
        (js.tsay_test, js.Model("y ~ x", js.Threshold(z="z"), variance="switching"), "lr_test"),
        (js.f_test, THRESHOLD, "hansen_test"),
        (js.f_test, js.Model("y ~ x", js.Threshold(z="z", at=9.0)), "too few values"),
        (js.chp_test, THRESHOLD, "takes a Markov model"),
    ],
)
def test_refusals(test, model, message):
    with pytest.raises(js.InputError, match=message):
        test(model, DATA, reps=0)
