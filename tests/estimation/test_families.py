"""Every family through the same machinery."""

import itertools

import numpy as np
import pytest

import jaxswitch as js
from experiments.audits.families import FAMILIES, errors
from tests.support import slow_if, switching_data

MECHANISMS = {
    "none": None,
    "threshold": js.Threshold(z="z"),
    "smooth": js.Smooth(z="z"),
    "independent": js.Independent(),
    "markov": js.Markov(),
    "independent(z)": js.Independent(z="z"),
    "markov(z)": js.Markov(z="z"),
    "duration": js.Markov(duration=3),
    "endogenous": js.Markov(endogenous=True),
}
REGIME_PARAMETERS = {
    "none": 0,
    "threshold": 1,
    "smooth": 2,
    "independent": 1,
    "markov": 2,
    "independent(z)": 2,
    "markov(z)": 4,
    "duration": 4,
    "endogenous": 3,
}
DISTRIBUTIONS = {"gaussian": "y", "t": "y", "poisson": "y", "multivariate": "y + x"}


# Each distribution, and each form of the mean.
SAMPLED = {
    ("t", 1, "none"),
    ("multivariate", 0, "threshold"),
    ("poisson", 0, "independent"),
    ("t", 0, "markov"),
    ("gaussian", 0, "endogenous"),
}
# With those, each mechanism under normal errors and under another family.
COVERING = {
    *(("gaussian", 0, mechanism) for mechanism in MECHANISMS),
    ("gaussian", 1, "threshold"),
    ("gaussian", 1, "markov"),
    ("multivariate", 0, "smooth"),
    ("multivariate", 0, "markov"),
    ("poisson", 0, "duration"),
    ("poisson", 0, "independent(z)"),
    ("t", 0, "markov(z)"),
}


def is_refused(family, error_ar, mechanism):
    if mechanism == "endogenous" and family != "gaussian":
        return True
    return error_ar and (family in ("poisson", "multivariate") or mechanism == "smooth")


def parameter_count(family, error_ar, mechanism):
    """The number of free parameters, counted from the definition of the model."""
    regimes = 1 if mechanism == "none" else 2
    responses = 2 if family == "multivariate" else 1
    regressors = 1 if error_ar else 2
    of_errors = {"gaussian": 1, "t": 2, "poisson": 0, "multivariate": 3}[family] + error_ar
    return regimes * responses * regressors + of_errors + REGIME_PARAMETERS[mechanism]


@pytest.mark.filterwarnings("ignore::jaxswitch.errors.FitWarning")
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(
    ("family", "error_ar", "mechanism"),
    slow_if(
        lambda *case: not (is_refused(*case) or case in SAMPLED),
        itertools.product(DISTRIBUTIONS, [0, 1], MECHANISMS),
        lambda *case: case not in COVERING,
    ),
)
@pytest.mark.one_in(3)
def test_every_combination_works_or_is_refused(mechanism, family, error_ar):
    def model():
        formula = f"{DISTRIBUTIONS[family]} ~ {1 if error_ar else 'lag(y, 1)'}"
        return js.Model(
            formula, MECHANISMS[mechanism], error_ar=error_ar, family=family.replace("multivariate", "gaussian")
        )

    if is_refused(family, error_ar, mechanism):
        with pytest.raises(js.InputError, match=r"^[^\n]*\.$"):
            model()
        return
    data = switching_data("markov(z)", 0, 46, gap=4.0)
    data["y"] = data.y.abs().round() if family == "poisson" else data.y
    fit = model().fit(data, starts=6)
    assert fit.converged
    assert fit.decoded.terms.sum() == pytest.approx(fit.loglike, abs=1e-6)
    assert fit.nparams == parameter_count(family, error_ar, mechanism)
    # Where z no longer affects a certain transition, one probability is reported in place of two logit coefficients.
    certain = sum(name.startswith("p[") for name in fit.params.index) if mechanism.endswith("(z)") else 0
    assert len(set(fit.params.index)) == fit.nparams - certain
    assert np.isfinite(fit.se.filter(like="Intercept").iloc[0])
    assert f"{fit.loglike:.4f}" in fit.summary()
    drawn = fit.simulate(seed=1)
    assert len(drawn) == fit.nobs
    assert np.isfinite(drawn.y[:3]).all() and drawn.y.nunique() > 2
    assert family != "poisson" or (drawn.y[:3] % 1 == 0).all()


@pytest.mark.parametrize(
    "name", slow_if(lambda name: not name.startswith(("custom", "missing")), FAMILIES, lambda name: name == "duration")
)
@pytest.mark.one_in(3)
def test_each_family_recovers_its_parameters(name, unoptimised):
    is_weak = name.startswith("Markov G")  # a regime's GARCH needs thousands of rows, and still has wild errors
    many, scaled = errors(name, 12, None if is_weak else 300)
    scaled = scaled.clip(-3, 3) if is_weak else scaled
    assert many.converged.all()
    assert scaled.median().abs().max() < 1.25
    assert 0.75 < scaled.stack().std() < 1.4


@pytest.mark.slow
@pytest.mark.exhaustive
def test_twenty_regimes():
    rng = np.random.default_rng(0)
    regimes = np.repeat([rng.permutation(20) for _ in range(3)], 15)
    fit = js.Model("y ~ 1", js.Markov(20)).fit({"y": 5 * regimes + rng.normal(size=900)})
    assert fit.converged
    assert (fit.most_likely == regimes).mean() > 0.99
