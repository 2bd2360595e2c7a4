"""The commands fit and compare."""

import warnings
from typing import Annotated, Any

from typer import Option

import jaxswitch as js
from jaxswitch.cli import options as shared
from jaxswitch.errors import FitWarning, one_of

_INTERVALS = ("delta", "profile", "bootstrap")


def fit(
    file: shared.File,
    formula: shared.Formula,
    model: shared.Kind = "markov",
    k: shared.K = 2,
    z: shared.Z = None,
    at: shared.At = None,
    switching: shared.Switching = None,
    variance: shared.Variance = "common",
    error_ar: shared.ErrorAr = 0,
    link: shared.Link = "logit",
    trim: shared.Trim = 0.15,
    transition: shared.Transition = None,
    duration: shared.Duration = None,
    endogenous: shared.Endogenous = False,
    initial: shared.Initial = None,
    family: shared.Family = "gaussian",
    fixed: shared.Fixed = None,
    variance_ratio: Annotated[float, Option(help="The least ratio of one variance to another.")] = 1e-3,
    cov: Annotated[str, Option(help="Standard errors: hessian, opg, sandwich or hac.")] = "hessian",
    interval: Annotated[str | None, Option(help="Add 95% intervals: delta, profile or bootstrap.")] = None,
    method: Annotated[str, Option(help="auto, em or bfgs.")] = "auto",
    starts: shared.Starts = None,
    seed: shared.Seed = 0,
    sheet: shared.Sheet = None,
    decimal: shared.Decimal = None,
    dates: shared.Dates = None,
    as_json: shared.Json = False,
) -> None:
    """Fit one model and print its summary."""
    stated = shared.model_of(model, dict(locals()))
    from jaxswitch.report.text import label  # only now, so that --help does not load pandas

    search: dict[str, Any] = {"seed": seed, "starts": starts, "method": method}
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # the output repeats them as notes
        result = stated.fit(shared.read(file, sheet, decimal, dates), **search)
    intervals = None
    if interval is not None:
        intervals = result.conf_int(method=one_of("--interval", interval, _INTERVALS), cov=cov, seed=seed)
    if not as_json:
        return print(result.summary(cov), *[] if intervals is None else [intervals.to_string(na_rep="-")], sep="\n\n")
    more = dict(
        model=stated.kind,
        breaks=[label(date) for date in result.breaks] if result.threshold_variable == "time" else None,
        intervals=None if intervals is None else intervals[["lower", "upper"]].to_dict("index"),
        params=result.params.to_dict(),
        se=result.standard_errors(cov).to_dict(),
        transition_matrix=result.transition_matrix.to_numpy().tolist(),
        expected_durations=result.expected_durations.tolist(),
    )
    shared.print_json(
        shared.fields_of(result, "loglike nobs converged aic bic hq starts starts_agreed threshold_variable notes")
        | more
    )


def compare(
    file: shared.File,
    formula: shared.Formula,
    z: shared.Z = None,
    k: shared.K = 2,
    switching: shared.Switching = None,
    variance: shared.Variance = "common",
    error_ar: shared.ErrorAr = 0,
    link: shared.Link = "logit",
    trim: shared.Trim = 0.15,
    level: Annotated[float, Option(help="The level of each test.")] = 0.05,
    reps: shared.Reps = 999,
    early_stop: Annotated[bool, Option(help="Stop drawing once a test cannot reject.")] = True,
    starts: shared.Starts = None,
    seed: shared.Seed = 0,
    sheet: shared.Sheet = None,
    decimal: shared.Decimal = None,
    dates: shared.Dates = None,
    as_json: shared.Json = False,
) -> None:
    """Fit every kind of switching, test between them, and give a verdict."""
    data = shared.read(file, sheet, decimal, dates)
    choices: dict[str, Any] = {
        "switching": switching or "all",
        "variance": variance,
        "error_ar": error_ar,
        "link": link,
    }
    choices |= {"level": level, "reps": reps, "early_stop": early_stop, "starts": starts, "seed": seed}
    result = js.compare(formula, data, z=z, k=k, trim=trim, **choices)
    if not as_json:
        return print(result.summary())
    models = result.models.to_dict("index")
    more = dict(
        nobs=result.fits["none"].nobs,
        models={kind: models[kind] | {"params": fit.params.to_dict()} for kind, fit in result.fits.items()},
        tests=result.tests.to_dict("records"),
        checks=[vars(check) for check in result.checks],
    )
    shared.print_json(shared.fields_of(result, "verdict candidates explanation level notes") | more)
