"""Is value at risk exceeded as often as it says, and do the tests of its violations hold their size?

    uv run python -m experiments.audits.risk

The returns come from NumPy code that shares nothing with the package.
"""

import warnings

import numpy as np
import scipy.stats

import jaxswitch as js
from experiments.audits.families import FAMILIES, Period, garch, simulate, unit_t
from jaxswitch.core.inference.violations import violation_tests
from tests.support import with_params

LEVEL, DAYS = 0.01, 10


def under_the_true_model(name, histories=50, futures=20_000):
    """Forecast at the true parameters from each history, and score against many continuations of it.

    A continuation starts from the true variances, and from a regime that is drawn with its filtered probability.
    """
    (model, step, truth, _), totals = FAMILIES[name], []
    for seed in range(histories):
        period = Period(np.random.default_rng(seed), 1)
        fit = with_params(model, truth, {"y": days_of(step, period, 400)[:, 0]})
        risk = fit.forecast(DAYS, seed=seed).risk(LEVEL, summed=True).iloc[[0, -1]].to_numpy()[..., None]
        period.y, period.regime = np.zeros(futures), 1 * (period.rng.random(futures) > fit.filtered.iloc[-1, 0])
        outcomes = days_of(step, period, DAYS).cumsum(0)[[0, -1]]
        violated = outcomes < risk[:, 1]
        totals.append([violated.mean(1), (violated * outcomes / risk[:, 2]).mean(1)])
    rates, depths = np.mean(totals, 0)
    return rates, depths / rates


def days_of(step, period, count):
    def day():
        period.e, period.f = period.rng.normal(size=(2, len(period.y)))
        return step(period)

    return np.array([day() for _ in range(count)])


def with_daily_refits(origins):
    returns = simulate(lambda p: garch(p, 0, unit_t(p, 6)), 1, 1000 + origins, 1)["y"][0]
    model = js.Model("y ~ 0", variance="garch", family="t")
    return js.backtest(model, {"y": returns}, window=1000, risk=LEVEL, progress=False).risk.table.iloc[0].to_dict()


def sizes(days, level, samples):
    """How often each test rejects the true value at risk of a GARCH at 5%."""
    period, rows = Period(np.random.default_rng(2), samples), []
    for shocks in period.rng.normal(size=(days, samples)):
        garch(period, 0, shocks)
        rows.append([scipy.stats.norm.cdf(shocks), np.sqrt(period.variances[0]) * scipy.stats.norm.ppf(level)])
    tests = [
        violation_tests(pit < level, pit, limit, level, seed)
        for seed, (pit, limit) in enumerate(np.transpose(rows, (2, 1, 0)))
    ]
    return {
        name: float(np.mean([test[name] <= 0.05 for test in tests])) for name in tests[0] if name.endswith("pvalue")
    }


def main():
    warnings.simplefilter("ignore")
    for name in ("Markov GJR, t", "one GJR, skewed t"):
        print(f"{name}, at 1 and {DAYS} days: rates of violation, and their mean over the shortfall")
        print(*under_the_true_model(name), flush=True)
    print("daily refits:", with_daily_refits(20_000), flush=True)
    for days, level in ((250, 0.01), (1000, 0.01), (500, 0.05)):
        print(f"size, {days} days at {level}: {sizes(days, level, 1000)}", flush=True)


if __name__ == "__main__":
    main()
