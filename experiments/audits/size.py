"""How often does each test, at its default settings, reject at 5% when its null is true, and when it is false?

    uv run python -m experiments.audits.size [family ...] [--samples N]

Each sample gets one bootstrap draw, and a cell's draws together give its critical value. That is too
strict where the null distribution differs much between samples, so some tests get a p-value per
sample, from 19 draws, in the short Gaussian cell. Hansen's LM tests always do, from 199.
"""

import argparse
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

import jaxswitch as js
from experiments.samples import draw
from jaxswitch.inference.nested import NestedPair, nested_problem, run_nested
from jaxswitch.inference.tester import Simulation

LEVEL = 0.05
CELLS = [(errors, length) for errors in ("gaussian", "t5", "garch") for length in (100, 400)]
MEANS = {"slopes": (0, 0)}
LINEAR = {"kind": "none", "ar": 0.5, **MEANS}
SETAR = {"kind": "threshold", "z": "lagged", "gap": -1.0, "ar": 0.5, **MEANS}
AR, LAG = "y ~ lag(y, 1)", "lag(y, 1)"
MECHANISMS = {
    "threshold": lambda k=2: js.Threshold(k, "z"),
    "independent": js.Independent,
    "markov": js.Markov,
    "independent(z)": lambda k=2: js.Independent(k, "z"),
    "markov(z)": lambda k=2: js.Markov(k, "z"),
}
OTHER_MECHANISMS = {
    "smooth": lambda k: js.Smooth(k, "z"),
    "duration": lambda k: js.Markov(k, duration=6),
    "endogenous": lambda k: js.Markov(k, endogenous=True),
}


class Case(NamedTuple):
    family: str
    tests: object  # (data, reps) -> {row: TestResult}
    null: dict
    alternative: dict
    times: float = 1  # cheap tests get this many times the samples
    pvalue_per_sample: bool = False
    garch: bool = True  # the costliest tests skip these cells, which lie outside their null


def model(kind, formula="y ~ x", k=2):
    return js.Model(formula, (MECHANISMS | OTHER_MECHANISMS)[kind](k))


def nested(label, null, alternative, statistics=("LR", "Wald", "LM")):
    """The results of lr_test, wald_test and lm_test, computed from one set of fits."""

    def tests(data, reps):
        problem = nested_problem(null, alternative, data, simulation := Simulation(reps=reps))
        found = run_nested(problem, simulation, [getattr(NestedPair(problem), name.lower())() for name in statistics])
        return {f"{name}, {label}": test for name, test in zip(statistics, found)}

    return tests


def threshold_tests(data, reps):
    setar, known = (js.Model(AR, js.Threshold(z=LAG, at=at)) for at in (None, 0.0))
    return {
        "F, known threshold": js.f_test(known, data, reps=reps),
        **nested("known threshold", js.Model(AR), known, ("Wald", "LM"))(data, reps),
        "Chan, and LR for a threshold": js.chan_test(setar, data, reps=reps),
        "Tsay": js.tsay_test(setar, data, reps=reps),
        "Luukkonen-Saikkonen-Teräsvirta": js.lst_test(setar, data, reps=reps),
    }


def hansen_tests(data, reps):
    setar = js.Model(AR, js.Threshold(z=LAG))
    tests = {f"Hansen {over}-LM": js.hansen_test(setar, data, over=over, reps=199) for over in ("sup", "ave", "exp")}
    tests["Hansen sup-Wald"] = js.hansen_test(setar, data, form="wald", reps=reps)
    return tests | {"Davies' bound, threshold": js.davies_test(setar, data)}


def chp_tests(data, reps):
    markov = js.Model(AR, js.Markov(), switching="Intercept")
    return {f"CHP {over}TS": js.chp_test(markov, data, over=over, reps=reps) for over in ("sup", "exp")}


def cox_tests(null, other):
    def tests(data, reps):
        found = js.cox_test(model(null, "y ~ 1"), model(other, "y ~ 1"), data, reps=reps, level=0.5)
        return {f"Cox, {null} against {other}": found.tests["first"]}

    return tests


def specification(kind, *names):
    def tests(data, reps):
        found = js.specification_tests(model(kind), data, reps=reps)
        return {f"Specification, {name}": found[name] for name in names}

    return tests


def restriction(text):
    return lambda data, reps: {f"Wald, {text}": js.wald_test(text, model("markov"), data, reps=reps)}


def cases():
    markov_ar = {"kind": "markov", "ar": 0.1, **MEANS}
    yield Case("linearity", threshold_tests, LINEAR, SETAR, 2)
    yield Case("hansen", hansen_tests, LINEAR, SETAR)
    yield Case("linearity", chp_tests, LINEAR, markov_ar, 2)
    for kind in list(MECHANISMS)[1:]:
        tests = nested(f"none in {kind}", js.Model("y ~ x"), model(kind), ["LR"])
        yield Case(f"none-{kind}", tests, {"kind": "none"}, {"kind": kind, "gap": 1.0, "slopes": (0.5, -0.5)})
    bound = js.Model("y ~ x", js.Markov())
    davies = lambda data, reps: {"Davies' bound, markov": js.davies_test(bound, data)}  # noqa: E731
    yield Case("davies", davies, {"kind": "none"}, {"kind": "markov", "gap": 1.0, "slopes": (0.5, -0.5)})
    for null, larger in [
        ("independent", "markov"),
        ("independent", "independent(z)"),
        ("markov", "markov(z)"),
        ("independent", "markov(z)"),
        ("independent(z)", "markov(z)"),
    ]:
        tests = nested(f"{null} in {larger}", model(null), model(larger))
        weak = {"kind": larger, "stay": 0.9 if null == "markov" else 0.7, "sigma_z": 0.5 if "(z)" in null else 1.0}
        yield Case(f"{null}-{larger}", tests, {"kind": null}, weak, pvalue_per_sample=null == "markov")
    known = [js.Model("y ~ 1", m) for m in (js.Threshold(z="z", at=0.0), js.Independent(z="z", link="probit", at=0.0))]
    sharp, blurred = {"kind": "threshold", **MEANS}, {"sigma_z": 0.15, **MEANS}
    yield Case(
        "limit", nested("known threshold in independent(z)", *known), sharp, {"kind": "independent(z)", **blurred}, 2
    )
    for larger in ("independent(z)", "markov(z)"):
        tests = nested(f"threshold in {larger}", model("threshold", "y ~ 1"), model(larger, "y ~ 1"))
        yield Case(
            f"limit-{larger}", tests, sharp, {"kind": larger, **blurred}, 2.5 if larger == "independent(z)" else 2
        )
    for kind in MECHANISMS:
        tests = nested(f"2 in 3 regimes, {kind}", model(kind, "y ~ 1"), model(kind, "y ~ 1", 3), ["LR"])
        two = {"kind": kind, "gap": 3.0, **MEANS}
        yield Case(f"count-{kind}", tests, two, two | {"outer": 3.0}, garch=kind in ("threshold", "independent"))
    for pair in (("markov", "threshold"), ("threshold", "markov")):
        null, other = ({"kind": kind, "z": "lagged", **MEANS} for kind in pair)
        yield Case("cox", cox_tests(*pair), null, other, 2, pvalue_per_sample=True)
    gradual, markov = {"kind": "smooth", **MEANS}, {"kind": "markov"}
    yield Case(
        "smooth",
        nested("none in smooth", js.Model("y ~ 1"), model("smooth", "y ~ 1"), ["LR"]),
        {"kind": "none", **MEANS},
        gradual | {"gap": 1.0},
    )
    yield Case(
        "smooth",
        nested("threshold in smooth", model("threshold", "y ~ 1"), model("smooth", "y ~ 1"), ["LR"]),
        sharp,
        gradual,
    )
    for pair in (("smooth", "independent(z)"), ("independent(z)", "smooth")):
        yield Case("cox-smooth", cox_tests(*pair), *({"kind": kind, "gap": 3.0, **MEANS} for kind in pair), garch=False)
    constancy = lambda data, reps: {"Lin-Teräsvirta": js.constancy_test(js.Model(AR), data, reps=reps)}  # noqa: E731
    yield Case("constancy", constancy, LINEAR, {"kind": "smooth", "z": "time", "gap": 1.0, "ar": 0.5, **MEANS}, 2)
    chain = {"kind": "markov", "gap": 3.0, **MEANS}
    for name, change in (("duration", {"ageing": -0.4, "stay": 0.98}), ("endogenous", {"rho": 0.7})):
        tests = nested(f"markov in {name}", model("markov", "y ~ 1"), model(name, "y ~ 1"), ["LR"])
        yield Case(name, tests, chain, chain | change, garch=False)
    yield Case(
        "restriction", restriction("x[0] = x[1]"), markov | {"slopes": (1, 1)}, markov | {"slopes": (1, 0.5)}, 2, True
    )
    yield Case("restriction", restriction("duration[0] = duration[1]"), markov, markov | {"share": 0.35}, 2, True)
    checks = specification("markov", "serial correlation", "markov", "residual correlation")
    yield Case("specification", checks, markov, markov | {"ar": 0.3}, 2)
    yield Case(
        "specification", specification("markov", "arch", "residual arch"), markov, markov | {"errors": "garch"}, 2
    )
    yield Case("specification", specification("markov", "normality"), markov, markov | {"errors": "t5"}, 2)
    yield Case(
        "specification",
        specification("independent", "independence"),
        {"kind": "independent"},
        markov | {"stay": 0.7},
        2,
    )


def rejected(test):
    pvalues = test.pvalue
    if test.simulated.shape[1] == 1:
        draws = np.sort(test.simulated[~np.isnan(test.simulated)])
        pvalues = 1 - np.searchsorted(draws, test.statistic - 1e-6) / len(draws)
    return np.mean((pvalues <= LEVEL) & ~np.isnan(test.statistic))


def allowed_errors(test):
    """The error distributions that a test's null hypothesis allows."""
    if "random sign" in test.method or "robust" in test.name:
        return ("gaussian", "t5", "garch")
    return ("gaussian", "t5") if "residuals" in test.method else ("gaussian",)


def audit(case, samples):
    count = int(samples * case.times)
    sizes = [
        case.tests(
            draw(samples=count, length=length, seed=seed, errors=errors, **case.null),
            19 if case.pvalue_per_sample and not seed else 1,
        )
        for seed, (errors, length) in enumerate(CELLS)
        if case.garch or errors != "garch"
    ]
    power = case.tests(draw(samples=count // 4, length=100, seed=len(CELLS), **case.alternative), 1)
    for name in power:
        failed = max(cell[name].failed.sum() / max(cell[name].reps.sum(), 1) for cell in sizes)
        rates = [f"{100 * rejected(cell[name]):.1f}" for cell in [*sizes, power]]
        rates[-1:-1] = ["-"] * (len(CELLS) - len(sizes))
        outside = [errors not in allowed_errors(power[name]) for errors, _ in CELLS] + [False]
        yield [name, count, *(f"({rate})" if out else rate for rate, out in zip(rates, outside)), f"{100 * failed:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=", ".join(dict.fromkeys(case.family for case in cases())))
    parser.add_argument("--samples", type=int, default=2000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = []
    for case in cases():
        if case.family in options.families or not options.families:
            start = time.perf_counter()
            for found in audit(case, options.samples):
                rows.append(found)
                print(*found, f"{time.perf_counter() - start:.0f} s", sep=" | ", file=sys.stderr)
    heads = ["test", "samples", *(f"{errors} {length}" for errors, length in CELLS), "power", "most failed"]
    print(tabulate(rows, heads, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
