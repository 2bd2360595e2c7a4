"""Time panels against a NumPy grid search and hmmlearn, and as the units grow.

uv run --with hmmlearn python -m experiments.benchmarks.panels firm_investment.csv [hansen] [chains] [growth]

The file holds Hansen's (1999) data in the columns firm, year, investment, q, cash_flow and debt.
"""

import resource
import sys
import warnings

import numpy as np
import pandas as pd

import jaxswitch as js
from experiments.benchmarks.timing import timed

TERMS = "lag(q, 1) + I(lag(q, 1)^2) + I(lag(q, 1)^3) + lag(debt, 1) + lag(q, 1):lag(debt, 1) + lag(cash_flow, 1)"
DRAWS, GRID = 300, 400


def investment_model(k):
    if k == 1:
        return js.Model(f"investment ~ {TERMS}", effects="unit")
    mechanism = js.Threshold(z="lag(debt, 1)", k=k, trim=0.01)
    return js.Model(f"investment ~ {TERMS}", mechanism, switching="lag(cash_flow, 1)", effects="unit")


def grid_search(y, common, x, z, count):
    """Hansen's search for `count` thresholds: a regression at each grid point, and the first refined once."""

    def within(values):
        return (values - values.mean(1, keepdims=True)).ravel()

    grid, found = np.quantile(z, np.linspace(0.01, 0.99, GRID)), []
    y, common = within(y), [within(column) for column in (*common, x)]
    for step in range(count + (count > 1)):
        found = found[1:] if step == 2 else found
        given = np.column_stack([*common, *(within(x * (z <= c)) for c in found)])
        sums = [np.linalg.lstsq(np.column_stack([given, within(x * (z <= c))]), y)[1].sum() or np.inf for c in grid]
        found.append(grid[np.argmin(sums)])
    return found


def hansen(data):
    options = {"by": "firm", "reps": DRAWS, "early_stop": False, "progress": False}

    def tests():
        return [js.lr_test(investment_model(k), investment_model(k + 1), data, **options).pvalue for k in (1, 2, 3)]

    (_, cold), (pvalues, warm) = timed(tests), timed(tests)
    y, q, x, z = (data.pivot(index="firm", columns="year", values=name).to_numpy() for name in data.columns[2:])
    y, q, x, z = y[:, 1:], q[:, :-1], x[:, :-1], z[:, :-1]
    # A draw searches once for each test, as the null's thresholds are found on the way to the alternative's.
    one_draw = min(
        timed(lambda: [grid_search(y, [q, q**2, q**3, z, q * z], x, z, k) for k in (1, 2, 3)])[1] for _ in "ab"
    )
    print(f"Hansen's three tests, p = {np.round(pvalues, 3)}: cold {cold:.1f} s, warm {warm:.2f} s;", end=" ")
    print(f"NumPy {one_draw * (DRAWS + 1):.0f} s, from one draw: {one_draw * (DRAWS + 1) / warm:.0f} times", flush=True)


def simulated(units, periods=20):
    rng = np.random.default_rng(0)
    regime = ((np.cumsum(rng.random((units, periods)) < 0.1, 1) + rng.integers(2, size=(units, 1))) % 2).ravel()
    (unit, period), (x, z, e) = np.indices((units, periods)).reshape(2, -1), rng.normal(size=(3, units * periods))
    y, w = 2 * regime + (1 + 0.5 * regime) * e, x * (1 + (z > 0)) + rng.normal(size=units)[unit] + e
    return pd.DataFrame({"unit": unit, "period": period, "y": y, "w": w, "x": x, "z": z})


CHAINS = js.Model("y ~ 1", js.Markov(initial="estimated"), variance="switching")


def chains(_):
    from hmmlearn.hmm import GaussianHMM

    for units, periods in ((100, 50), (1000, 20), (10_000, 20)):
        data = simulated(units, periods)
        y, lengths = data[["y"]].to_numpy(), [periods] * units
        (_, cold), (fit, warm) = (timed(lambda data=data: CHAINS.fit(data, by="unit")) for _ in "ab")
        peer = GaussianHMM(2, n_iter=5000, tol=1e-4, covars_prior=0, random_state=0, implementation="scaling")
        seconds = timed(lambda peer=peer, y=y, lengths=lengths: peer.fit(y, lengths))[1]
        print(
            f"Chains, {units:,} by {periods}: cold {cold:.1f} s, warm {warm:.3f} s from {fit.starts} starts;", end=" "
        )
        print(f"hmmlearn's one start {seconds:.2f} s, {seconds / warm:.1f} times;", end=" ")
        print(f"log-likelihoods {fit.loglike:.4f} and {peer.score(y, lengths):.4f}", flush=True)


def growth(_):
    effects = js.Model("w ~ x", js.Threshold(z="z"), switching="x", effects="unit")
    for units in (1000, 10_000, 100_000):
        data = simulated(units)
        for name, model in (("threshold with effects", effects), ("chains", CHAINS)):
            warm = [timed(lambda model=model, data=data: model.fit(data, by="unit").se)[1] for _ in "ab"][1]
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            print(f"{units:,} units, {name}: {warm:.2f} s with errors; peak memory so far {peak:.1f} GB", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for job in sys.argv[2:] or ("hansen", "chains", "growth"):
        {"hansen": hansen, "chains": chains, "growth": growth}[job](pd.read_csv(sys.argv[1]))
