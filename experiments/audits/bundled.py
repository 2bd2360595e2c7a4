"""The verdicts of `compare` on the bundled series, at its defaults.

uv run python -m experiments.audits.bundled [dataset ...]
"""

import argparse
import sys

from tabulate import tabulate

import jaxswitch as js

CALLS = {
    "lynx": ("log10_lynx ~ lags(log10_lynx, 2)", "lag(log10_lynx, 2)"),
    "sunspots": ("sqrt_sunspots ~ lags(sqrt_sunspots, 2)", "lag(sqrt_sunspots, 2)"),
    "nile": ("flow ~ 1", None),
    "nino12_sst": ("sst ~ lags(sst, 2)", None),
    "hamilton_gnp": ("growth ~ lag(growth, 1)", "lag(growth, 1)"),
    "filardo": ("dlip ~ lag(dlip, 1)", "lag(dmdlleading, 1)"),
    "iip_us": ("growth ~ lags(growth, 2)", "lag(growth, 6)"),
    "us_unemployment": ("diff(rate) ~ lags(diff(rate), 2)", "lag(diff(rate), 1)"),
    "fedfunds": ("fedfunds ~ lag(fedfunds, 1) + ogap + inf", None),
    "real_interest": ("rate ~ 1", None),
    "discoveries": ("count ~ 1", None),
    "ethanol": ("NOx ~ E", "E"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", help=", ".join(CALLS))
    rows = []
    for name in parser.parse_args().datasets or CALLS:
        formula, z = CALLS[name]
        result = js.compare(formula, js.datasets.load(name), z=z)
        print(name, result, "", sep="\n", file=sys.stderr, flush=True)
        found = result.adjusted.added.terms, result.set_aside
        rows.append(
            [name, f"`{formula}`", z, *map(len, found), result.verdict, ", ".join(result.rivals), result.variance]
        )
    heads = ["dataset", "formula", "z", "lags added", "rows set aside", "verdict", "rivals", "variance"]
    print(tabulate(rows, heads, "github"))
