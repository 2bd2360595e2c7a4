"""Agreement with statsmodels, tsDyn, flexmix and strucchange. Each file under reference/ names its source."""

import itertools
import re

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxswitch as js
from jaxswitch import core
from tests.support import dataset, reference


def term(name):
    return re.sub(r"(\w+)\.L(\d+)", r"lag(\1, \2)", name).replace("const", "Intercept")


def formula(spec):
    return f"{spec['y']} ~ {' + '.join(map(term, spec.get('x', []))) or 1}"


def by_regime(series, names, k):
    return np.array([[series.get(f"{name}[{j}]", series.get(name)) for name in names] for j in range(k)])


def matching(ours, theirs):
    """Our regime for each of theirs."""
    orders = itertools.permutations(range(len(ours)))
    return list(min(orders, key=lambda order: np.abs(ours[list(order)] - theirs).sum()))


def our_name(name, order, names, fit):
    """The name of one of statsmodels' parameters."""
    name = re.sub(r"^x(\d)", lambda found: names[int(found[1])], name)
    name = re.sub(r"^ar\.L(\d)", r"error_ar(\1)", name).replace("const", "Intercept")
    name = re.sub(r"(?<=[\[>])\d", lambda found: str(order[int(found[0])]), name)
    if found := re.fullmatch(r"p\[(\d)->\d\]\.tvtp(\d)", name):
        return f"logit[{found[1]}->1].{['Intercept', fit.model.mechanism.z][int(found[2])]}"
    if name not in fit.se and len(order) == 2:  # of two probabilities that sum to one, we list the other
        return f"{name[:-2]}{1 - int(name[-2])}]"
    return name


@pytest.mark.parametrize(
    "case",
    [
        pytest.param("ms_fedfunds_const", marks=pytest.mark.slow),
        "ms_fedfunds_lag",
        pytest.param("ms_fedfunds_taylor2", marks=pytest.mark.slow),
        pytest.param("ms_fedfunds_taylor3", marks=pytest.mark.slow),
        "ms_areturns",
        "ms_pce_sentiment",
        "ms_sp500_daily",
        "msar_hamilton",
        pytest.param("msar_hamilton_switching_ar2", marks=pytest.mark.slow),
        pytest.param("msar_filardo_tvtp", marks=pytest.mark.slow),
    ],
)
def test_markov(case):
    case = reference(case)
    spec, best, k = case["spec"], case["best"], case["spec"]["regimes"]
    data = dataset(case["dataset"])
    fit = js.Model(
        formula(spec),
        js.Markov(k, term(spec["transition_x"][0]) if "transition_x" in spec else None),
        switching=["Intercept", "error_ar"] if spec.get("switching_ar") else "all",
        variance="switching" if spec["switching_variance"] else "common",
        error_ar=spec.get("order", 0),
    ).fit(data)

    assert fit.converged
    assert (fit.nobs, fit.nparams) == (case["sample"]["nobs"], best["n_params"])
    assert_allclose(
        [fit.loglike, fit.aic / 2, fit.bic / 2], [best["loglik"], best["aic"] / 2, best["bic"] / 2], 0, 1e-4
    )
    names = [term(name) for name in best["coef_names"]]
    order = matching(by_regime(fit.params, names, k), best["coef"])
    assert_allclose(by_regime(fit.params, names, k)[order], best["coef"], 1e-3, 2e-5)
    assert_allclose(by_regime(fit.params, ["sigma2"], k)[order, 0], best["sigma2"], 1e-3)
    if "ar" in best:
        lags = [f"error_ar({lag + 1})" for lag in range(spec["order"])]
        assert_allclose(by_regime(fit.params, lags, k)[order], best["ar"], 1e-3, 2e-5)
    if "transition" in best:
        assert_allclose(fit.transition_matrix.iloc[order, order], best["transition"], 1e-3, 1e-6)
        assert_allclose(fit.expected_durations[order], 1 / (1 - np.diag(best["transition"])), 1e-2)
    else:
        logits = fit.params.filter(like="logit").to_numpy().reshape(2, 2)[order]
        assert_allclose(logits * (1 if order[0] else -1), best["logit_to_regime_0"], 1e-3)

    pairs = {our_name(name, order, names, fit): se for name, se in zip(best["param_names"], best["se"]) if se}
    listed = [name for name in pairs if name in fit.se]
    assert len(listed) >= len(pairs) - 2 * (k > 2)
    assert_allclose(fit.se[listed], [pairs[name] for name in listed], 1e-2)
    for row in best["probabilities"]:
        assert_allclose(fit.filtered.loc[row["date"], order], row["filtered"], atol=2e-4)
        assert_allclose(fit.smoothed.loc[row["date"], order], row["smoothed"], atol=2e-4)


@pytest.mark.parametrize(
    "point", reference("msar_switching_variance_fixed_params")["evaluations"], ids=lambda p: p["order"]
)
def test_error_ar_takes_the_current_regimes_variance(point, x64):
    transition = np.array(point["transition"])
    model = core.Switching(
        core.LatentRegimes(jnp.log(transition[:, 1] / transition[:, 0])[:, None, None]),
        core.Regression(jnp.array(point["coef"]), jnp.zeros(0), jnp.array(point["ar"][:1]), (True,)),
        core.Gaussian(0.5 * jnp.log(jnp.array(point["sigma2"]))),
    )
    sample = core.make_sample(dataset("hamilton_gnp.csv").growth.to_numpy(), skip=point["order"])
    assert model.loglik(sample) == pytest.approx(point["loglik"], abs=1e-8)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param("mix_ethanol", marks=pytest.mark.slow),
        "mix_fedfunds",
        pytest.param("mix_fedfunds_concomitant", marks=pytest.mark.slow),
    ],
)
def test_mixture(case):
    case = reference(case)
    spec, best = case["spec"], case["best"]
    z = term(spec["transition_x"][0]) if "transition_x" in spec else None
    fit = js.Model(formula(spec), js.Independent(z=z), variance="switching").fit(dataset(case["dataset"]))

    assert (fit.nobs, fit.nparams) == (case["sample"]["nobs"], best["n_params"])
    assert fit.loglike == pytest.approx(best["loglik"], abs=1e-4)
    names = [term(name) for name in best["coef_names"]]
    order = matching(by_regime(fit.params, names, 2), best["coef"])
    variances, errors = (by_regime(series, ["sigma2"], 2)[order, 0] for series in (fit.params, fit.se))
    assert_allclose(by_regime(fit.params, names, 2)[order], best["coef"], 1e-3, 2e-5)
    assert_allclose(by_regime(fit.se, names, 2)[order], best["se_coef"], 1e-2)
    assert_allclose(np.sqrt(variances), best["sigma"], 1e-3)
    assert_allclose(errors / variances / 2, best["se_log_sigma"], 1e-2)
    assert_allclose(fit.predicted.mean()[order], best["mean_weights"], 1e-3)
    if z:
        assert_allclose(fit.params.filter(like="logit") * (-1 if order[0] else 1), best["logits"][0], 1e-3)
        assert_allclose(fit.se.filter(like="logit"), best["se_logits"][0], 1e-2)


@pytest.mark.slow
def test_mixture_that_separates_is_reported_at_its_sharp_limit():
    case = reference("mix_ethanol_concomitant")
    fit = js.Model("NOx ~ E", js.Independent(z="E"), variance="switching").fit(dataset(case["dataset"]))
    best, names = case["best"], ["Intercept", "E"]
    assert fit.loglike == pytest.approx(best["loglik"], abs=1e-4)
    assert fit.params["sigma_z"] == 0
    assert fit.params["threshold"] == pytest.approx(-best["logits"][0][0] / best["logits"][0][1], abs=0.01)
    assert_allclose(by_regime(fit.params, names, 2)[::-1], best["coef"], 1e-3)
    assert_allclose(by_regime(fit.se, names, 2)[::-1], best["se_coef"], 1e-2)


def assert_least_squares(fit, names, best):
    k = len(best["coef"])
    assert_allclose(fit.params.filter(like="threshold"), best["thresholds"], 1e-8)
    assert fit.most_likely.value_counts().sort_index().tolist() == best["regime_counts"]
    assert_allclose([fit.params["sigma2"] * fit.nobs, fit.loglike], [best["ssr"], best["loglik"]], 1e-8)
    assert_allclose(by_regime(fit.params, names, k), best["coef"], 1e-8, 1e-10)
    assert_allclose(by_regime(fit.se, names, k), best["se_pooled"], 1e-8)
    assert_allclose(by_regime(fit.standard_errors("sandwich"), names, k), best["se_hc0"], 1e-8)


def setar(spec, k):
    y = spec["y"]
    mechanism = js.Threshold(k, f"lag({y}, {spec['delay']})", trim=spec["trim"]) if k > 1 else None
    return js.Model(f"{y} ~ lags({y}, {spec['order']})", mechanism)


@pytest.mark.slow
@pytest.mark.parametrize("thresholds", [1, 2])
@pytest.mark.parametrize("series", ["lynx", "sunspots", "iip"])
def test_setar(series, thresholds):
    case = reference(f"setar_{series}_{thresholds}")
    spec = case["spec"]
    fit = setar(spec, thresholds + 1).fit(dataset(case["dataset"]))
    assert fit.nobs == case["sample"]["nobs"]
    assert_least_squares(
        fit, ["Intercept", *(f"lag({spec['y']}, {i + 1})" for i in range(spec["order"]))], case["best"]
    )


@pytest.mark.parametrize("series", ["lynx", "sunspots", "iip"])
def test_setar_sums_of_squares(series):
    case = reference(f"setar_test_{series}")
    fits = [setar(case["spec"], k).fit(dataset(case["dataset"])) for k in (1, 2, 3)]
    assert_allclose([fit.params["sigma2"] * fit.nobs for fit in fits], case["best"]["ssr"], 1e-8)


def test_delay_search():
    case = reference("threshold_test_hansen_gnp")
    lags = [f"lag(growth, {lag})" for lag in case["spec"]["lags"]]
    fit = js.Model(f"growth ~ {' + '.join(lags)}", js.Threshold(z=lags)).fit(dataset(case["dataset"])[:-1])
    assert fit.threshold_variable == "lag(growth, 2)"
    assert_least_squares(fit, ["Intercept", *lags], case["best"])


@pytest.mark.parametrize("series", ["nile", "real_interest"])
@pytest.mark.parametrize("breaks", [1, 2, 3, 5])
def test_breaks_are_thresholds_in_time(series, breaks):
    case = reference(f"breaks_{series}")
    data, best = dataset(case["dataset"]), case["best"]
    mechanism = js.Threshold(breaks + 1, "time", trim=best["min_segment"] / len(data))
    fit = js.Model(f"{case['spec']['y']} ~ 1", mechanism).fit(data)
    assert fit.params.filter(like="threshold").tolist() == np.atleast_1d(best["breaks_by_count"][breaks - 1]).tolist()
    assert_allclose(
        [fit.params["sigma2"] * fit.nobs, fit.bic], [best["ssr_by_breaks"][breaks], best["bic_by_breaks"][breaks]], 1e-8
    )
    if breaks == np.size(best["bic_breaks"]):
        assert fit.breaks.strftime("%Y-%m-%d").tolist() == np.atleast_1d(best["bic_break_dates"]).tolist()
        assert f"to {fit.breaks[0].date()})" in fit.summary()


@pytest.mark.slow
@pytest.mark.parametrize("series", ["lynx", "sunspots"])
def test_lstar(series):
    case = reference(f"lstar_{series}")
    y, order, delay, best = (*(case["spec"][key] for key in ("y", "order", "delay")), case["best"])
    fit = js.Model(f"{y} ~ lags({y}, {order})", js.Smooth(z=f"lag({y}, {delay})")).fit(dataset(case["dataset"]))
    low, high = by_regime(fit.params, ["Intercept", *(f"lag({y}, {i + 1})" for i in range(order))], 2)
    assert fit.loglike == pytest.approx(best["loglik"], abs=1e-6)
    assert_allclose(fit.params[["gamma", "threshold"]], [best["gamma"], best["threshold"]], 1e-3)
    assert_allclose([low, high - low], [best["phi1"], best["phi2"]], 1e-3, 1e-4)
    assert_allclose(fit.se[["gamma", "threshold"]], case["peer_restarts"]["restarts_unbounded"]["se"][-2:], 0.02)


@pytest.mark.slow
@pytest.mark.parametrize("thresholds", [1, 2])
def test_tvar(thresholds):
    """The reference minimises the sum of squares, and the likelihood the determinant."""
    case = reference(f"tvar_yields_{thresholds}")
    data, k = dataset(case["dataset"]), thresholds + 1
    names = ["Intercept", *(f"lag({y}, {lag})" for lag in (1, 2) for y in ("y12", "y120"))]

    def fit(**options):
        return js.Model(f"y12 + y120 ~ {' + '.join(names[1:])}", js.Threshold(k, names[1], **options)).fit(data)

    def table(series):
        return np.stack([by_regime(series, [f"{y}.{name}" for name in names], k) for y in ("y12", "y120")], 1)

    best, peer = fit(at=case["best"]["thresholds"]), fit(at=case["default"]["thresholds"])
    assert_allclose(table(best.params), case["best"]["coef"], 1e-8, 1e-10)
    assert best.params.filter(like="sigma2").sum() * best.nobs == pytest.approx(case["best"]["ssr"], 1e-9)
    assert_allclose(table(peer.se), list(case["default"]["se"].values()), 1e-6)
    assert peer.params["cov(y12, y120)"] == pytest.approx(case["default"]["residual_cov"][0][1], 1e-9)
    assert fit(trim=0.1).loglike >= max(best.loglike, peer.loglike) - 1e-9


@pytest.mark.slow
@pytest.mark.parametrize(("k", "initial"), [(2, "stationary"), (2, "estimated"), (3, "stationary"), (3, "estimated")])
def test_poisson_markov(k, initial):
    case = reference(f"ms_earthquakes_poisson{k}")
    best = case["best" if initial == "stationary" else "free_initial"]
    fit = js.Model("count ~ 1", js.Markov(k, initial=initial), family="poisson").fit(dataset(case["dataset"]))
    order = np.argsort(best["rates"])
    assert fit.loglike == pytest.approx(best["loglik"], abs=1e-4)
    assert_allclose(np.exp(fit.params.filter(like="Intercept")), np.sort(best["rates"]), 1e-3)
    assert_allclose(fit.transition_matrix, np.array(best["transition"])[order][:, order], atol=1e-3)


def test_poisson_mixture():
    case = reference("mix_earthquakes_poisson")
    fit, best = js.Model("count ~ 1", js.Independent(), family="poisson").fit(dataset(case["dataset"])), case["best"]
    assert (fit.loglike, fit.nparams) == pytest.approx((best["loglik"], best["n_params"]), abs=1e-4)
    assert_allclose(fit.params[:2], np.ravel(best["coef"]), 1e-4)
    assert_allclose(fit.se[:2], np.ravel(best["se_coef"]), 1e-2)
