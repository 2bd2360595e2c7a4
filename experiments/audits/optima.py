"""How often do the default starts miss the best optimum that 500 starts, from another seed, find?

uv run --group peers python -m experiments.audits.optima real [--offset N]
uv run python -m experiments.audits.optima simulated
"""

import argparse
import time
import warnings

import numpy as np
from tabulate import tabulate

import jaxswitch as js
from experiments.samples import draw

TOLERANCE = 1e-3
RANKS = ["collapsed", "equal regimes", "on variance bound", "interior"]
MECHANISMS = {
    "independent": js.Independent(),
    "markov": js.Markov(),
    "independent(z)": js.Independent(z="z"),
    "markov(z)": js.Markov(z="z"),
}


def real_series():
    """The bundled series, and those in statsmodels' datasets, differenced if they trend."""
    import statsmodels.api as sm
    from statsmodels.datasets import elec_equip

    macro = sm.datasets.macrodata.load_pandas().data
    growth = ["realgdp", "realcons", "realinv", "realgovt", "realdpi", "m1", "pop"]
    series = [100 * np.log(macro[name]).diff() for name in growth]
    series += [macro.infl, macro.realint, macro.unemp.diff(), macro.tbilrate.diff()]
    series += [elec_equip.load().data.squeeze().pct_change(12)]
    series += [sm.datasets.co2.load_pandas().data.co2.resample("MS").mean().interpolate().diff(12)]
    bundled = {
        "filardo": ["dlip", "dmdlleading"],
        "iip_us": ["growth"],
        "sunspots": ["sqrt_sunspots"],
        "fedfunds": ["ogap"],
    }
    series += [js.datasets.load(name)[column] for name, columns in bundled.items() for column in columns]
    series += [js.datasets.load("nino12_sst").sst.diff(12), js.datasets.load("us_unemployment").rate.diff(12)]
    return [values.dropna().to_numpy() for values in series]


def missed(default, rank, wide, wide_rank):
    """The shortfall, which is infinite where the default settled for a more degenerate optimum."""
    return np.where(rank == wide_rank, wide - default, np.where(rank < wide_rank, np.inf, 0))


def real(offset):
    windows = [{"y": y[start : start + 160]} for y in real_series() for start in range(offset, len(y) - 159, 160)]
    z = "lag(y, 1)"
    mechanisms = [js.Markov(), js.Independent(), js.Markov(3), js.Independent(z=z), js.Markov(z=z)]
    models = [js.Model("y ~ lag(y, 1)", m, variance=v) for m in mechanisms for v in ("common", "switching")]
    models += [js.Model("y ~ 1", js.Markov(), error_ar=order) for order in (1, 4)]
    for model in models:
        wide = [model.fit(window, starts=500, seed=1) for window in windows]
        start = time.perf_counter()
        default = [model.fit(window) for window in windows]
        seconds = (time.perf_counter() - start) / len(windows)
        gaps, alone = (
            np.array([missed(a.loglike, a.estimate.status, b.loglike, b.estimate.status) for a, b in zip(fits, wide)])
            for fits in (default, [model.fit(window, starts=1) for window in windows])
        )
        name = f"{model.kind}, k={model.k}, {model.variance} variance"
        if model.error_ar:
            name += f", error_ar={model.error_ar}"
        yield name, gaps, alone, np.mean([fit.starts for fit in default]), seconds


def simulated(offset):
    for kind, mechanism in MECHANISMS.items():
        for variance, sigmas in (("common", (1, 1)), ("switching", (0.7, 1.5))):
            data = draw(kind, 256 if mechanism.z else 512, 200, 10 + offset, sigmas=sigmas)
            model = js.Model("y ~ x", mechanism, variance=variance)
            wide = model.fit_many(data, starts=500, seed=1)
            start = time.perf_counter()
            default = model.fit_many(data)
            seconds = (time.perf_counter() - start) / len(default)
            single = model.fit_many(data, starts=1)
            *ranks, wide_rank = (np.array([*map(RANKS.index, fits.status)]) for fits in (default, single, wide))
            gaps = (missed(fits.loglike, rank, wide.loglike, wide_rank) for fits, rank in zip((default, single), ranks))
            yield f"{kind}, {variance} variance", *gaps, default.starts.mean(), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["real", "simulated"])
    parser.add_argument("--offset", type=int, default=0, help="shifts the windows, or the seed")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = [
        (
            name,
            len(gaps),
            (gaps > TOLERANCE).sum(),
            f"{max(gaps.max(), 0):.3f}",
            (gaps < -TOLERANCE).sum(),
            (alone > TOLERANCE).sum(),
            round(starts),
            f"{1e3 * seconds:.3g}",
        )
        for name, gaps, alone, starts, seconds in {"real": real, "simulated": simulated}[options.part](options.offset)
    ]
    print(
        tabulate(
            rows,
            ["model", "samples", "missed", "worst miss", "beat 500", "one start misses", "mean starts", "ms a fit"],
            "github",
        )
    )


if __name__ == "__main__":
    main()
