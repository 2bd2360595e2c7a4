"""Are the Bayesian samplers calibrated, and do they find the true model?

    uv run python experiments/audits/bayes.py [calibration] [recovery]

The samples come from NumPy code that shares nothing with the package.
"""

import contextlib
import itertools
import sys
import warnings
from unittest import mock

import numpy as np
from scipy import stats
from tabulate import tabulate

import jaxswitch as js
from experiments.audits.families import simulate
from jaxswitch.core.bayes.conjugate import Prior

ROWS, LEAST, PRECISION = 40, 8, 8.0
X, W, Z = np.random.default_rng(0).normal(size=(3, ROWS + 2))
SHORT = {"chains": 2, "draws": 50, "thin": 50, "prior_mean": 1.0, "prior_shape": 2.0}


@contextlib.contextmanager
def fixed_prior():
    """Use a prior that does not depend on y, as calibration requires. The default takes its scale from the data."""

    def pilot(splits, _):
        return Prior(np.ones(()), np.asarray(PRECISION)), np.zeros(splits.rows.shape)

    with (
        mock.patch("jaxswitch.bayes.posterior.units_of", lambda a, _: (np.zeros(a.shape[1]), np.ones(a.shape[1]))),
        mock.patch("jaxswitch.bayes.thresholds.pilot", pilot),
        mock.patch("jaxswitch.bayes.splines.pilot", pilot),
    ):
        yield


def _truncated_poisson(rng, mean, most):
    odds = stats.poisson.pmf(range(most + 1), mean)
    return rng.choice(most + 1, p=odds / odds.sum())


def threshold_trial(rng):
    """Simulate a threshold model from the prior and fit it. Return each quantity's true value and its draws.

    The coefficients are those of the lowest regime.
    """
    k, which, mean = rng.integers(1, 4), rng.integers(2), rng.gamma(2, 0.5)
    z, sets = (W, Z)[which][2:], itertools.combinations(range(1, ROWS), k - 1)
    sets = [cuts for cuts in sets if min(np.diff([0, *cuts, ROWS])) >= LEAST]
    cuts = [rng.uniform(*np.sort(z)[[cut - 1, cut]]) for cut in sets[rng.integers(len(sets))]]
    sigma, orders = rng.chisquare(1, k) ** -0.5, [_truncated_poisson(rng, mean, 2) for _ in range(k)]
    kept = np.array([[True, rng.random() < 0.5, order > 0, order > 1] for order in orders])
    slopes, y = kept * rng.normal(size=(k, 4)) * sigma[:, None] / PRECISION**0.5, [0.5, -0.5]
    for x, j in zip(X[2:], np.searchsorted(cuts, z)):
        y.append(slopes[j] @ [1, x, y[-1], y[-2]] + sigma[j] * rng.normal())
    if np.abs(y).max() > 1e4:  # selecting samples on y alone does not change their posteriors
        return threshold_trial(rng)
    model = js.BayesThreshold("y ~ x + lags(y, 2)", ["w", "z"], trim=LEAST / ROWS, **SHORT)
    drawn = model.fit({"y": y, "x": X, "w": W, "z": Z}, seed=rng.integers(2**32)).draws
    return {
        "regimes": (k, drawn["regimes"]),
        "z": (which if k > 1 else -1, np.nan_to_num(drawn["z"], nan=-1)),
        "threshold": ([*cuts, 9][0], np.nan_to_num(drawn["threshold"][..., 0], nan=9)),
        "order": (orders[0], drawn["order"][..., 0]),
        "x": (slopes[0, 1], drawn["b.x"][..., 0]),
        "lag": (slopes[0, 2], drawn["b.lag(y, 1)"][..., 0]),
        "variance": (sigma[0] ** 2, drawn["sigma2"][..., 0]),
        "prior mean": (mean, drawn["prior_mean"]),
    }


def spline_basis(x, factors):
    """The product of some (variable, kind, knot) factors, evaluated on (variable, row) values."""
    return np.prod([np.maximum(kind * (x[i] - knot), 0) if kind else x[i] for i, kind, knot in factors], axis=0)


def spline_trial(rng):
    """Simulate a spline from the prior and fit it. Return each quantity's true value and its draws."""
    x = np.array([X, W])
    knots, sigma = np.quantile(x, 0.2 + 0.6 * (np.arange(5) + 0.5) / 5, axis=1).T, rng.chisquare(1) ** -0.5
    while True:
        mean = rng.gamma(2, 0.5)
        variables = [rng.integers(2, size=1 + (rng.random() < 0.3)) for _ in range(_truncated_poisson(rng, mean, 3))]
        bases = [spline_basis(x, [(i, rng.integers(-1, 2), rng.choice(knots[i])) for i in used]) for used in variables]
        if all(len(set(used)) == len(used) and (basis != 0).mean() >= 0.2 for used, basis in zip(variables, bases)):
            break
    curve = sum(stats.zscore(basis) * sigma * rng.normal() / PRECISION**0.5 for basis in bases) + 0 * X
    noise = sigma * rng.normal(size=len(X))
    model = js.BayesSplines("y ~ x + w", bases=3, knots=5, trim=0.2, **SHORT)
    result = model.fit({"y": curve + noise - noise.mean(), "x": X, "w": W}, seed=rng.integers(2**32))
    drawn = result.draws
    return {
        "bases": (len(bases), drawn["bases"]),
        "uses of x": (sum(0 in used for used in variables), drawn["uses.x"]),
        "variance": (sigma**2, drawn["sigma2"]),
        "prior mean": (mean, drawn["prior_mean"]),
    }


def uniformity(trial, count, seed=0):
    """For each quantity, the p-value of a test that the true value's rank among the draws is uniform."""
    rng, ranks = np.random.default_rng(seed), {}
    with fixed_prior(), warnings.catch_warnings(action="ignore"):
        for _ in range(count):
            for name, (truth, drawn) in trial(rng).items():
                rank = (drawn < truth).sum() + rng.random() * (1 + (drawn == truth).sum())
                ranks.setdefault(name, []).append(rank / (drawn.size + 1))
    return {name: stats.chisquare(np.histogram(values, 10, (0, 1))[0]).pvalue for name, values in ranks.items()}


def calibration():
    """Simulation-based calibration, in 2,000 samples from the prior."""
    for trial in (threshold_trial, spline_trial):
        yield from ({"sampler": trial.__name__, "of": name, "p": p} for name, p in uniformity(trial, 2000).items())


# The recursion, then the true number of regimes, delay and orders.
CASES = {
    "linear AR(2)": (lambda p: 0.6 * p.y - 0.4 * p.older + p.e, 1, 0, (2,)),
    "two regimes": (lambda p: np.where(p.older > 0, 0.5 * p.y - 0.6 * p.older, 1 - 0.6 * p.y) + p.e, 2, 2, (1, 2)),
    "three regimes": (
        lambda p: np.select([p.y < -0.8, p.y < 0.8], [2 + 0.7 * p.y, -0.7 * p.older], -3 + 0.8 * p.y) + p.e,
        *(3, 1, (1, 2, 1)),
    ),
}


def recovered(name, count):
    """How often each posterior mode is the truth, with lags and delays up to 4."""
    (step, k, delay, orders), hits = CASES[name], []
    for y in simulate(step, count, 504, 1)["y"]:
        result = js.BayesThreshold("y ~ lags(y, 4)").fit({"y": y})
        best, z = result.models.iloc[0], f"lag(y, {delay})" if k > 1 else ""
        whole = (best.regimes, best.z, best.orders) == (k, z, orders)
        hits.append([result.regimes.idxmax() == k, k == 1 or result.delays.idxmax() == z, whole, result.converged])
    return dict(zip(["regimes", "delay", "whole model", "chains agree"], np.mean(hits, axis=0)))


def recovery():
    """How often the true model is recovered, in 200 samples of 500 rows."""
    return ({"truth": name} | recovered(name, 200) for name in CASES)


if __name__ == "__main__":
    for part in (calibration, recovery):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            print(part.__doc__, tabulate(part(), "keys", "github", floatfmt=".3f"), sep="\n", flush=True)
