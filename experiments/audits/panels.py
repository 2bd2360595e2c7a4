"""Do tests on a panel hold their size, and intervals their coverage, when errors are correlated within units?

uv run python -m experiments.audits.panels [--samples N] [row ...]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import jaxswitch as js

UNITS, PERIODS, REPS = 60, 10, 19


def panel(seed, slope=lambda p: 1.0, effect=0.0, independent=False):
    """An unbalanced panel. x, z and the errors are AR(1) of 0.7, and a unit's errors have their own scale and level."""
    rng = np.random.default_rng(seed)
    series = rng.normal(size=(3, UNITS, PERIODS))
    for t in range(1, PERIODS):
        series[..., t] = 0.7 * series[..., t - 1] + 0.51**0.5 * series[..., t]
    (x, z, e), own = series, rng.normal(size=(2, UNITS, 1))
    e = rng.normal(size=e.shape) if independent else e * np.exp(0.3 * own[0]) + 0.5 * rng.normal(size=(UNITS, 1))
    regime = (np.cumsum(rng.random(x.shape) < 0.1, 1) + rng.integers(2, size=(UNITS, 1))) % 2
    unit, period = np.indices(x.shape)
    columns = {"unit": unit, "period": period, "x": x + effect * own[1], "z": z, "regime": regime, "e": e}
    frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    frame["y"] = slope(frame) * frame.x + 2 * effect * own[1].repeat(PERIODS) + frame.e
    return frame[frame.period < PERIODS - frame.unit % 4]


def model(mechanism=None, effects="unit", switching="x"):
    return js.Model("y ~ x", mechanism, effects=effects, **({"switching": switching} if mechanism else {}))


def step(size):
    return lambda p: 1 + size * (p.z > 0)


def smooth(p):
    return 1 + 2 / (1 + np.exp(-3 * p.z))


def markov(size):
    return lambda p: 1 + size * p.regime


THRESHOLD, SMOOTH, FIXED = js.Threshold(z="z"), js.Smooth(z="z"), {"effect": 1.0}
# The null, the alternative, the data under the null, and the slope under the alternative.
TESTS = {
    "a threshold, unit effects": (model(), model(THRESHOLD), FIXED, step(0.2)),
    "a threshold, both effects": (model(effects="both"), model(THRESHOLD, "both"), FIXED, step(0.2)),
    "a threshold, pooled": (model(effects=None), model(THRESHOLD, None), {}, step(0.4)),
    "a second threshold": (
        model(THRESHOLD),
        model(js.Threshold(z="z", k=3)),
        FIXED | {"slope": step(0.6)},
        lambda p: step(0.6)(p) + 0.3 * (p.z > 0.7),
    ),
    "a smooth transition": (model(), model(SMOOTH), FIXED, step(0.2)),
    "Wald, x[0] = 1": ("x[0] = 1", model(THRESHOLD), FIXED | {"slope": step(0.6)}, lambda p: step(0.6)(p) + 0.15),
    "Markov slopes": (model(effects=None), model(js.Markov(), None), {}, markov(1.0)),
    "Markov slopes and intercepts": (model(effects=None), model(js.Markov(), None, "all"), {}, markov(1.5)),
}
# The model, its data, and the true values.
INTERVALS = {
    "threshold, unit effects": (
        model(THRESHOLD),
        FIXED | {"slope": step(0.6)},
        {"x[0]": 1, "x[1]": 1.6, "threshold": 0},
    ),
    "smooth, unit effects": (model(SMOOTH), FIXED | {"slope": smooth}, {"x[0]": 1, "x[1]": 3, "threshold": 0}),
    "linear, both effects": (model(effects="both"), FIXED, {"x": 1}),
    "Markov, independent errors": (
        model(js.Markov(), None),
        {"slope": markov(2.0), "independent": True},
        {"x[0]": 1, "x[1]": 3, "p[0->0]": 0.9},
    ),
}


def rejected(null, alternative, samples, options):
    test = js.wald_test if isinstance(null, str) else js.lr_test
    settings = {"by": "unit", "reps": REPS, "progress": False}
    results = [test(null, alternative, panel(seed, **options), seed=seed, **settings) for seed in range(samples)]
    return 100 * np.mean([result.pvalue <= 0.05 for result in results]), sum(result.failed for result in results)


def covered(stated, options, truth, samples):
    truth, hits = pd.Series(truth), []
    for seed in range(samples):
        fit = stated.fit(panel(seed, **options), by="unit")
        limits = fit.conf_int().loc[truth.index]
        if stated.kind == "markov" and fit.params["x[0]"] > fit.params["x[1]"]:
            limits = fit.conf_int().loc[["x[1]", "x[0]", "p[1->1]"]].set_axis(truth.index)
        hits.append((limits.lower <= truth) & (truth <= limits.upper))
    return (100 * pd.DataFrame(hits).mean()).round(1).to_dict()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="; ".join([*TESTS, *INTERVALS]))
    parser.add_argument("--samples", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.rows or [*TESTS, *INTERVALS]:
        if name in INTERVALS:
            print(name, covered(*INTERVALS[name], options.samples), flush=True)
            continue
        null, alternative, under_null, slope = TESTS[name]
        size, failed = rejected(null, alternative, options.samples, under_null)
        power = rejected(null, alternative, options.samples // 5, under_null | {"slope": slope})[0]
        print(f"{name}: size {size:.1f}, power {power:.0f}, {failed} draws failed", flush=True)


if __name__ == "__main__":
    main()
